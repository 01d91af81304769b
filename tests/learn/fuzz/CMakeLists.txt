if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" OR NOT CHAINRING_SANITIZE MATCHES "fuzzer-no-link")
  message(FATAL_ERROR "CHAINRING_FUZZ needs Clang and CHAINRING_SANITIZE=fuzzer-no-link,...; "
                      "tests/learn/fuzz/run sets both.")
endif()

add_custom_target(fuzzers)
foreach(reader libsvm libffm vw criteo csv jsonl decode)
  add_executable(${reader}_fuzz reader_fuzz.cc)
  target_compile_definitions(${reader}_fuzz PRIVATE READER="${reader}")
  target_link_libraries(${reader}_fuzz PRIVATE chainring_learn_data)
  target_link_options(${reader}_fuzz PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${reader}_fuzz)
endforeach()
