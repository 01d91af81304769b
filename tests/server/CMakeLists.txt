add_subdirectory(rows)

chainring_test(server SOURCES head_test.cc sketch_test.cc LIBRARIES chainring_server)
