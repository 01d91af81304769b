# chainring_fuzzer(<name> <seeds> <library>...) builds <name>_fuzz.cc of this folder, which
# tests/fuzz/run then runs under libFuzzer. In any other build it is a test, of that many random
# inputs.
function(chainring_fuzzer name seeds)
  add_executable(${name}_fuzz ${name}_fuzz.cc)
  target_link_libraries(${name}_fuzz PRIVATE fuzz_support ${ARGN})
  chainring_precompile(${name}_fuzz)
  if(CHAINRING_FUZZ)
    target_link_options(${name}_fuzz PRIVATE -fsanitize=fuzzer)
  else()
    add_test(NAME fuzz_${name} COMMAND ${name}_fuzz 1 ${seeds})
  endif()
endfunction()

add_library(fuzz_support STATIC mutate.cc)
target_link_libraries(fuzz_support PUBLIC chainring_core)
if(NOT CHAINRING_FUZZ)
  target_sources(fuzz_support PRIVATE seeded_main.cc)
endif()
add_library(fuzz_traffic STATIC traffic.cc)
target_link_libraries(fuzz_traffic PUBLIC sim)
chainring_precompile(fuzz_traffic)

chainring_fuzzer(frames 200 chainring_transport)
chainring_fuzzer(handshake 1000 chainring_transport)
chainring_fuzzer(import 1000 chainring_transfer PkgConfig::libzstd PkgConfig::zlib)
chainring_fuzzer(messages 200 fuzz_traffic)
chainring_fuzzer(snapshot 1000 chainring_worker)
chainring_fuzzer(store 500 fuzz_traffic)

# No target reaches the drivers, the trainer or the simulator's loads, which would take as long to
# build as all the rest.
function(leave_out library mode stems)
  get_target_property(folder ${library} SOURCE_DIR)
  get_target_property(sources ${library} SOURCES)
  list(FILTER sources ${mode} REGEX "(^|/)(${stems})\\.cc$")
  list(TRANSFORM sources PREPEND ${folder}/ REGEX "^[^/]+$")
  set_source_files_properties(${sources} TARGET_DIRECTORY ${library} PROPERTIES HEADER_FILE_ONLY ON)
endfunction()
if(CHAINRING_FUZZ)
  leave_out(chainring_transport EXCLUDE "frame_codec|handshake|send_queue")
  leave_out(chainring_storage EXCLUDE "map_log")
  leave_out(chainring_learn_data EXCLUDE "cells|decode|encoding|lines|numbers|open_file|source|text")
  leave_out(sim EXCLUDE "cluster|sim_disk|world")
  leave_out(chainring_membership INCLUDE "manager_process")
  leave_out(chainring_server INCLUDE "memory_limit|server_process")
  leave_out(chainring_worker INCLUDE
            "admin|callback_thread|client|driver|export|import|job|public_calls|requests|restore|scan|snapshot|status_json|scan_merger|sdk_state|settings|table|transfer|worker")
endif()
