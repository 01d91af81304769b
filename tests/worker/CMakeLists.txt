chainring_test(worker
  SOURCES encoder_test.cc node_test.cc slices_test.cc transfer_test.cc
  LIBRARIES chainring_worker)

chainring_test(sdk
  SOURCES filters_test.cc group_test.cc opening_test.cc overflow_test.cc table_test.cc
  LIBRARIES chainring_membership chainring_server chainring_worker
  LABELS threaded)
add_dependencies(sdk_test bounded_sgd)
target_compile_definitions(sdk_test PRIVATE BOUNDED_SGD="$<TARGET_FILE:bounded_sgd>")
