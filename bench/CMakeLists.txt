set(CHAINRING_PS_LITE "" CACHE PATH "A checkout of ps-lite that has been built, to compare with")

chainring_library(baseline SOURCES baseline.cc PUBLIC chainring_workloads PRIVATE fmt::fmt)

chainring_library(hashed_rows SOURCES hashed_rows.cc PUBLIC chainring_workloads absl::flat_hash_map)

# Beside the chainring program, which is where the scripts look for them.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(chainring_bare_tcp bare_tcp.cc)
target_link_libraries(chainring_bare_tcp PRIVATE chainring_baseline)

add_executable(chainring_redis redis.cc)
target_link_libraries(chainring_redis PRIVATE chainring_baseline fmt::fmt)

add_executable(chainring_clicks clicks.cc)
target_link_libraries(chainring_clicks PRIVATE chainring_learn_data absl::strings)

# With the storage library, the plain loop gets the same fast checksum as a server.
add_executable(chainring_cold cold/cluster_store.cc cold/main.cc cold/rocks_loop.cc)
target_link_libraries(chainring_cold PRIVATE
  chainring_storage chainring_worker chainring_workloads PkgConfig::rocksdb)

# The driver of the ps-lite baseline, with the same flags, on our own library.
set(tuned -O3 -march=native -ffp-contract=fast)
add_executable(chainring_relinked EXCLUDE_FROM_ALL ps_lite.cc hashed_rows.cc)
target_compile_options(chainring_relinked PRIVATE ${tuned})
target_link_libraries(chainring_relinked PRIVATE chainring_baseline absl::flat_hash_map chainring::ps)

if(NOT CHAINRING_PS_LITE)
  return()
endif()

# Its Makefile gives libps.a and may keep dependencies in deps/; its CMake build gives libpslite.a.
find_library(ps_lite NAMES ps pslite PATHS ${CHAINRING_PS_LITE}/build NO_DEFAULT_PATH NO_CACHE)
find_library(zmq zmq HINTS ${CHAINRING_PS_LITE}/deps/lib NO_CACHE)
find_library(protobuf_lite protobuf-lite HINTS ${CHAINRING_PS_LITE}/deps/lib NO_CACHE)
if(NOT ps_lite OR NOT zmq OR NOT protobuf_lite)
  # Not an error, since the folder is remembered and may be gone by now.
  message(WARNING "Leaving out the ps-lite baseline: it needs libps.a or libpslite.a in "
                  "${CHAINRING_PS_LITE}/build, ZeroMQ (libzmq3-dev) and Protocol Buffers.")
  return()
endif()

# The rows are compiled again, so that the baseline is tuned for this processor throughout.
add_executable(chainring_ps_lite EXCLUDE_FROM_ALL ps_lite.cc hashed_rows.cc)
target_compile_options(chainring_ps_lite PRIVATE ${tuned})
target_include_directories(chainring_ps_lite SYSTEM PRIVATE ${CHAINRING_PS_LITE}/include)
target_link_libraries(chainring_ps_lite PRIVATE
  chainring_baseline absl::flat_hash_map ${ps_lite} ${zmq} ${protobuf_lite} Threads::Threads)
