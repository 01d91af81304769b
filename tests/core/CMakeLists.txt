chainring_test(core
  SOURCES arena_test.cc filters_test.cc map_test.cc values_test.cc vector_loops_test.cc
  LIBRARIES chainring_core PkgConfig::libhwy PkgConfig::libxxhash)
