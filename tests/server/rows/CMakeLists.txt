chainring_test(rows
  SOURCES bucket_table_test.cc images_test.cc rows_test.cc stores_test.cc updaters_test.cc
  LIBRARIES chainring_rows PkgConfig::libhwy
  LABELS threaded)
