add_subdirectory(rows)

chainring_test(server SOURCES sketch_test.cc LIBRARIES chainring_server)
