# Libraries that several folders use. A folder finds those that only it needs.

# find_package, failing with the name of the Debian package to install.
macro(chainring_find name debian_package)
  find_package(${name} QUIET ${ARGN})
  if(NOT ${name}_FOUND)
    message(FATAL_ERROR "${name} was not found. On Debian, install ${debian_package}.")
  endif()
endmacro()

# The same through pkg-config; defines the target PkgConfig::<module>.
macro(chainring_find_pc module debian_package)
  pkg_check_modules(${module} QUIET IMPORTED_TARGET GLOBAL ${module})
  if(NOT ${module}_FOUND)
    message(FATAL_ERROR "${module} was not found. On Debian, install ${debian_package}.")
  endif()
endmacro()

find_package(Threads REQUIRED)
chainring_find(PkgConfig pkg-config)
chainring_find(absl libabsl-dev)
chainring_find(fmt libfmt-dev)
chainring_find(spdlog libspdlog-dev)
# From release 22 it needs Abseil, which only its own package file says. Debian's has no such file.
find_package(Protobuf QUIET CONFIG)
if(NOT Protobuf_FOUND)
  chainring_find(Protobuf "libprotobuf-dev and protobuf-compiler")
endif()
chainring_find_pc(libxxhash libxxhash-dev)
