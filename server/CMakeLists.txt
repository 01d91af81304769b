add_subdirectory(rows)

chainring_library(server
  FOLDERS . lane head head/admission head/cold reads frontend journal state cold
  PUBLIC chainring_core chainring_replication chainring_rows chainring_storage chainring_transport
  PRIVATE PkgConfig::libxxhash absl::inlined_vector)
set_source_files_properties(head/round_sum.cc PROPERTIES
  COMPILE_OPTIONS "-fopenmp-simd;$<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>"
  SKIP_PRECOMPILE_HEADERS ON)

# What a user's updater is built against: one header, and no library.
add_library(chainring_plugin INTERFACE)
add_library(chainring::plugin ALIAS chainring_plugin)
set_target_properties(chainring_plugin PROPERTIES EXPORT_NAME plugin)
target_compile_features(chainring_plugin INTERFACE cxx_std_20)
target_include_directories(chainring_plugin INTERFACE
                           $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                           $<INSTALL_INTERFACE:include>)
install(TARGETS chainring_plugin EXPORT chainring)
install(DIRECTORY include/ DESTINATION include)
