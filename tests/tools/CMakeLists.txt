foreach(name dev report_skips)
  add_test(NAME ${name} COMMAND python3 -B -m unittest -v test_${name}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
endforeach()
