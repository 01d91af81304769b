add_subdirectory(rows)

chainring_test(server SOURCES arc_loader_test.cc head_test.cc request_allowance_test.cc sketch_test.cc LIBRARIES chainring_server)
