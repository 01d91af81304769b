add_subdirectory(rows)

chainring_library(server
  SOURCES arc.cc arc_state.cc head.cc journal.cc lane.cc lane_writer.cc manager_link.cc peers.cc
          replies.cc requests.cc rounds.cc server_process.cc store.cc unfilter.cc
  PUBLIC chainring_core chainring_replication chainring_rows chainring_storage chainring_transport
  PRIVATE PkgConfig::libxxhash absl::inlined_vector)
set_source_files_properties(rounds.cc PROPERTIES
  COMPILE_OPTIONS -fopenmp-simd SKIP_PRECOMPILE_HEADERS ON)
