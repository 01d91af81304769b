# chainring_fuzzer(<name> <library>...) builds <name>_fuzz.cc of this folder, which tests/fuzz/run
# then runs. Inputs to start from, if it needs any, go in seeds/<name>/.
function(chainring_fuzzer name)
  add_executable(${name}_fuzz ${name}_fuzz.cc)
  target_link_libraries(${name}_fuzz PRIVATE ${ARGN})
  target_link_options(${name}_fuzz PRIVATE -fsanitize=fuzzer)
endfunction()

chainring_fuzzer(frames chainring_transport)
chainring_fuzzer(handshake chainring_transport)
