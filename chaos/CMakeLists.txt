# Beside the chainring program, which is where the scripts look for it.
foreach(name churn load)
  add_executable(chainring_${name} ${name}.cc)
  target_link_libraries(chainring_${name} PRIVATE chainring_worker)
  set_target_properties(chainring_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()

find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)
add_test(NAME chaos_checker COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/checker_test.py)
add_test(NAME chaos_quick COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/run --quick)
set_tests_properties(chaos_checker chaos_quick PROPERTIES
                     ENVIRONMENT CHAINRING_BINARY=${PROJECT_BINARY_DIR}/chainring TIMEOUT 900)
