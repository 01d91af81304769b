chainring_library(worker
  FOLDERS backup api session routing link slicing
  PUBLIC chainring_core absl::function_ref absl::inlined_vector
  PRIVATE chainring_transport PkgConfig::libxxhash)
target_include_directories(chainring_worker PUBLIC
                           $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
