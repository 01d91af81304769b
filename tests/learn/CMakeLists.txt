chainring_test(learn_readers
  SOURCES encodings_test.cc formats_test.cc forms_test.cc
  LIBRARIES chainring_learn_data fmt::fmt PkgConfig::libxxhash PkgConfig::libzstd PkgConfig::zlib)
chainring_test(learn_training
  SOURCES chunks_test.cc training_test.cc
  LIBRARIES chainring_learn_data
  LABELS threaded)

chainring_test(learn_table_model
  SOURCES table_model_test.cc
  LIBRARIES chainring_learn chainring_membership chainring_server
  LABELS threaded)

option(CHAINRING_FUZZ "Build the readers' libFuzzer targets" OFF)
if(CHAINRING_FUZZ)
  add_subdirectory(fuzz)
endif()
