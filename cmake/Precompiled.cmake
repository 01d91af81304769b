# Parsing the same library headers is half of the time that a source file takes to compile, so they
# are parsed once. Files still include what they use: clang-tidy sees them without this.
set(precompiled_headers
  <algorithm> <array> <atomic> <bit> <charconv> <chrono> <cmath> <condition_variable> <cstring>
  <deque> <filesystem> <functional> <map> <memory> <mutex> <optional> <random> <set> <span>
  <string> <thread> <vector>
  <absl/container/flat_hash_map.h> <absl/container/flat_hash_set.h> <absl/status/statusor.h>
  <fmt/format.h>
  <google/protobuf/generated_message_util.h> <google/protobuf/io/coded_stream.h>
  <google/protobuf/message_lite.h> <google/protobuf/repeated_field.h>)

function(add_precompiled name)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/precompiled.cc CONTENT "")
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/precompiled.cc)
  target_link_libraries(${name} PRIVATE absl::statusor fmt::fmt protobuf::libprotobuf-lite)
  target_precompile_headers(${name} PRIVATE ${precompiled_headers} ${ARGN})
endfunction()

# chainring_precompile(<target> [UNOPTIMIZED]). The latter is for tests, and adds GoogleTest.
function(chainring_precompile target)
  if("UNOPTIMIZED" IN_LIST ARGN)
    target_compile_options(${target} PRIVATE -O0)
    set(from chainring_precompiled_tests)
  else()
    set(from chainring_precompiled)
  endif()
  if((CMAKE_CXX_COMPILER_ID STREQUAL "GNU" OR CHAINRING_FUZZ) AND PROJECT_IS_TOP_LEVEL)
    target_link_libraries(${target} PRIVATE absl::statusor fmt::fmt protobuf::libprotobuf-lite)
    get_target_property(type ${target} TYPE)
    if(type STREQUAL "EXECUTABLE")
      # Its usual -fPIE would not match.
      set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
      target_compile_options(${target} PRIVATE -fPIC)
    endif()
    target_compile_options(${target} PRIVATE -fpch-preprocess)  # For ccache.
    target_precompile_headers(${target} REUSE_FROM ${from})
  endif()
endfunction()

add_precompiled(chainring_precompiled)
add_precompiled(chainring_precompiled_tests <gmock/gmock.h> <gtest/gtest.h>)
target_compile_options(chainring_precompiled_tests PRIVATE -O0)
