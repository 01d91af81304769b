chainring_test(worker
  SOURCES encoder_test.cc node_test.cc priority_test.cc slices_test.cc transfer_test.cc
  LIBRARIES chainring_worker)

chainring_test(sdk
  SOURCES admin_test.cc backup_test.cc exit_test.cc filters_test.cc group_test.cc loader_test.cc
          many_tables_test.cc opening_test.cc order_test.cc overflow_test.cc
          serving_test.cc sharing_test.cc table_test.cc
  LIBRARIES chainring_membership chainring_server chainring_worker
  LABELS threaded)
add_executable(exiting_client exiting_client.cc)
target_link_libraries(exiting_client PRIVATE chainring::chainring)
add_dependencies(sdk_test bounded_sgd exiting_client)
target_compile_definitions(sdk_test PRIVATE BOUNDED_SGD="$<TARGET_FILE:bounded_sgd>"
                           EXITING_CLIENT="$<TARGET_FILE:exiting_client>")
