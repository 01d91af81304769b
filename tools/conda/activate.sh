# shellcheck shell=bash
# Sourced at the top of the checkout, this makes the compiler and the libraries those of conda-forge.
conda_build=$(uname -m)
conda_build=$(tools/conda/environment build "sysroot_linux-${conda_build/x86_64/64}=2.28")
export PATH=$conda_build/bin:$PATH CMAKE_PREFIX_PATH=$conda_build
export PKG_CONFIG_LIBDIR=$conda_build/lib/pkgconfig:$conda_build/share/pkgconfig
# These would mix in the compiler or the libraries of a loaded module, or of another environment.
unset CC CXX CPPFLAGS CXXFLAGS LDFLAGS CPATH CPLUS_INCLUDE_PATH LIBRARY_PATH LD_LIBRARY_PATH \
  PKG_CONFIG_PATH CMAKE_ARGS PYTHONHOME PYTHONPATH
