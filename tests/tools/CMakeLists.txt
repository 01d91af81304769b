add_test(NAME report_skips COMMAND python3 -B -m unittest -v test_report_skips
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
