chainring_test(storage
  SOURCES fast_crc_test.cc file_log_test.cc migration_test.cc rocks_cold_store_test.cc
          rocks_crash_test.cc rocks_damage_test.cc rocks_disk_test.cc rocks_folder_test.cc rocks_refusal_test.cc rocks_store_test.cc
  LIBRARIES chainring_storage PkgConfig::libxxhash ${CMAKE_DL_LIBS}
  LABELS threaded)
