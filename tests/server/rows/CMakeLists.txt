chainring_test(rows
  SOURCES images_test.cc narrow_rows_test.cc row_numbers_test.cc rows_test.cc stores_test.cc
          tracking_test.cc updaters_test.cc
  LIBRARIES chainring_rows PkgConfig::libhwy
  LABELS threaded)
