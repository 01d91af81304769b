add_subdirectory(rows)

chainring_library(server
  PUBLIC chainring_core chainring_replication chainring_rows chainring_storage chainring_transport
  PRIVATE PkgConfig::libxxhash absl::inlined_vector)
set_source_files_properties(rounds.cc PROPERTIES
  COMPILE_OPTIONS -fopenmp-simd SKIP_PRECOMPILE_HEADERS ON)
install(DIRECTORY include/ TYPE INCLUDE)
