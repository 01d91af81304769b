chainring_find(nlohmann_json nlohmann-json3-dev)

file(GLOB backup CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     backup/*.cc backup/formats/*.cc admin/*.cc)
set(json admin/status_json.cc backup/formats/metadata.cc)
list(REMOVE_ITEM backup ${json})
set(sources)
chainring_unity(sources worker_backup ${backup})
chainring_library(worker
  FOLDERS api session routing link slicing
  SOURCES ${sources}
  PUBLIC chainring_core absl::function_ref absl::inlined_vector
  PRIVATE chainring_transport absl::strings nlohmann_json::nlohmann_json PkgConfig::libxxhash)
target_include_directories(chainring_worker PUBLIC
                           $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)

# These run once, for microseconds, and the optimiser would double the time to build them. They come
# last, because the linker keeps the first copy of each inline function for all of its callers.
set(unoptimized)
chainring_unity(unoptimized worker_json ${json})
target_sources(chainring_worker PRIVATE ${unoptimized})
set_source_files_properties(${unoptimized} PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)

# As part of another project, it is built only if that uses it.
add_subdirectory(pslite EXCLUDE_FROM_ALL)
