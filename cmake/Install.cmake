# What `cmake --install` gives: the program, and the SDK as one shared library, so that
# find_package(chainring) needs none of our dependencies' headers.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# A target needs a source of its own, though all of this one's code comes from chainring_worker.
file(CONFIGURE OUTPUT sdk.cc CONTENT "")
add_library(chainring_sdk SHARED ${PROJECT_BINARY_DIR}/sdk.cc)
add_library(chainring::chainring ALIAS chainring_sdk)
target_link_libraries(chainring_sdk PRIVATE
                      $<BUILD_INTERFACE:$<LINK_LIBRARY:WHOLE_ARCHIVE,chainring_worker>>)
# It registers exit handlers, so dlclose must not unload it.
target_link_options(chainring_sdk PRIVATE LINKER:-z,nodelete
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/worker/exports.map)
target_compile_features(chainring_sdk PUBLIC cxx_std_20)
target_include_directories(chainring_sdk PUBLIC
                           $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/worker/include>
                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# Releases keep programs' source working, not their binaries, so each has a name of its own.
set_target_properties(chainring_sdk PROPERTIES
  OUTPUT_NAME chainring
  EXPORT_NAME chainring
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

if(NOT PROJECT_IS_TOP_LEVEL)
  # As part of another project, as by FetchContent: build only what that asks for, and install only
  # the library that its programs need to run.
  foreach(folder storage replication membership server learn cli)
    set_property(DIRECTORY ${folder} PROPERTY EXCLUDE_FROM_ALL ON)
  endforeach()
  install(TARGETS chainring_sdk LIBRARY NAMELINK_SKIP)
  return()
endif()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/chainring)
write_basic_package_version_file(chainring-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS chainring)
install(TARGETS chainring_sdk EXPORT chainring)
install(DIRECTORY worker/include/ TYPE INCLUDE)
# These headers have a folder of their own, so that they never stand in for an installed ps-lite's.
install(TARGETS chainring_ps EXPORT chainring
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/chainring-ps)
install(DIRECTORY worker/pslite/include/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/chainring-ps)
install(EXPORT chainring NAMESPACE chainring:: FILE chainring-config.cmake DESTINATION ${package_dir})
install(FILES ${PROJECT_BINARY_DIR}/chainring-config-version.cmake DESTINATION ${package_dir})

if(NOT SKBUILD)
  add_subdirectory(packaging)
endif()
