# Lays the package out in this folder of the build, where the tests import it, and says what goes
# into a wheel. CHAINRING_PYTHON or scikit-build-core names the interpreter.
if(CHAINRING_PYTHON)
  set(Python_EXECUTABLE ${CHAINRING_PYTHON})
endif()
chainring_find(Python python3-dev 3.10
               COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_DIR OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT nanobind_DIR)
  message(FATAL_ERROR "${Python_EXECUTABLE} has no nanobind. Install it with pip.")
endif()
find_package(nanobind CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/chainring)
# STABLE_ABI has an effect only in a wheel that asks for it, as those of `./dev wheel` do.
nanobind_add_module(chainring_python NB_SUPPRESS_WARNINGS STABLE_ABI
                    client.cc embeddings.cc many_tables.cc native.cc settings.cc table.cc worker.cc)
# At -O2, GCC 12 uses no vector instructions in a loop of unknown length.
set_source_files_properties(embeddings.cc PROPERTIES COMPILE_OPTIONS -O3)
get_target_property(nanobind_library chainring_python LINK_LIBRARIES)
list(FILTER nanobind_library INCLUDE REGEX ^nanobind-)
target_compile_options(${nanobind_library} PRIVATE -w)
target_compile_definitions(chainring_python PRIVATE CHAINRING_VERSION="${PROJECT_VERSION}")
target_link_libraries(chainring_python PRIVATE chainring_transfer chainring_worker)
target_link_options(chainring_python PRIVATE LINKER:--exclude-libs,ALL,--as-needed)
set_target_properties(chainring_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
add_dependencies(chainring_python chainring)

file(MAKE_DIRECTORY ${package}/bin ${package}/torch)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/chainring ${package}/bin/chainring SYMBOLIC)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/chainring
     chainring/*.py* chainring/torch/*.py)
foreach(name ${sources})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/chainring/${name} ${package}/${name} SYMBOLIC)
endforeach()

if(SKBUILD)
  find_program(CHAINRING_PATCHELF patchelf)
  if(NOT CHAINRING_PATCHELF)
    message(FATAL_ERROR "patchelf was not found. On Debian, install patchelf.")
  endif()
  install(TARGETS chainring_python DESTINATION chainring COMPONENT python)
  install(TARGETS chainring DESTINATION chainring/bin COMPONENT python)
  # For building updaters, which need nothing else.
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/server/include/ DESTINATION chainring/include
          COMPONENT python OPTIONAL)
  # tools/wheel names the environment whose compiler and libraries these are.
  if(CHAINRING_CONDA)
    set(conda "--conda \"${CHAINRING_CONDA}\"")
  endif()
  install(CODE "execute_process(
    COMMAND \"${Python_EXECUTABLE}\" -B \"${CMAKE_CURRENT_SOURCE_DIR}/bundle.py\" ${conda}
            --patchelf \"${CHAINRING_PATCHELF}\" --strip \"${CMAKE_STRIP}\"
            \"\${CMAKE_INSTALL_PREFIX}/chainring\"
    COMMAND_ERROR_IS_FATAL ANY)" COMPONENT python)
endif()
