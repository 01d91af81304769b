# Run by test_store.py, which gives it an etcd.
add_executable(etcd_store_test store_test.cc)
target_link_libraries(etcd_store_test PRIVATE chainring_membership GTest::gmock_main)
chainring_precompile(etcd_store_test UNOPTIMIZED)

set(environment
    CHAINRING_BINARY=$<TARGET_FILE:chainring>
    CHAINRING_TEST_STORE=$<TARGET_FILE:etcd_store_test>
    PYTHONPATH=${PROJECT_SOURCE_DIR}/chaos:${PROJECT_SOURCE_DIR}/tests/cli)
foreach(name moving setup standby store)
  add_test(NAME etcd_${name} COMMAND python3 -B -m unittest -v test_${name}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(etcd_${name} PROPERTIES TIMEOUT 900 ENVIRONMENT "${environment}"
                       SKIP_REGULAR_EXPRESSION "skipped 'there is no etcd")
endforeach()
# Its leases of 2 s could run out while another test keeps the disk busy.
set_tests_properties(etcd_standby PROPERTIES RUN_SERIAL ON)
