chainring_find(nlohmann_json nlohmann-json3-dev)

chainring_library(worker
  FOLDERS backup admin api session routing link slicing
  PUBLIC chainring_core absl::function_ref absl::inlined_vector
  PRIVATE chainring_transport absl::strings nlohmann_json::nlohmann_json PkgConfig::libxxhash)
target_include_directories(chainring_worker PUBLIC
                           $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
# These run once, for microseconds, and the optimiser would double the time to build them.
set_source_files_properties(admin/status_json.cc backup/metadata.cc PROPERTIES
  COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
