chainring_find(Boost libboost-dev 1.74)
chainring_find(OpenSSL libssl-dev COMPONENTS Crypto SSL)

# Only the headers: rdma-core is loaded at run time.
find_path(CHAINRING_RDMA_INCLUDE_DIR rdma/rdma_cma.h)
if(NOT CHAINRING_RDMA_INCLUDE_DIR)
  message(FATAL_ERROR "rdma-core was not found. On Debian, install librdmacm-dev.")
endif()

chainring_library(transport
  SOURCES address.cc connection.cc dialer.cc door.cc event_loop.cc frame_codec.cc handshake.cc
          listener.cc reactor.cc secret.cc send_queue.cc socket_owner.cc tcp.cc tls.cc
          tls_shared_key.cc tls_stream.cc user_secret.cc verbs.cc verbs_credits.cc verbs_inbox.cc
          verbs_library.cc verbs_loans.cc verbs_memory.cc verbs_queue.cc verbs_stream.cc
  PUBLIC chainring_core
  PRIVATE Boost::headers OpenSSL::Crypto OpenSSL::SSL PkgConfig::libxxhash ${CMAKE_DL_LIBS})
target_include_directories(chainring_transport SYSTEM PRIVATE ${CHAINRING_RDMA_INCLUDE_DIR})

# Some builds of xxHash, Debian's for x86-64 among them, can pick AVX2 or AVX-512 at run time.
include(CheckCXXSymbolExists)
block()
  set(CMAKE_REQUIRED_LIBRARIES PkgConfig::libxxhash)
  set(CMAKE_REQUIRED_QUIET ON)
  check_cxx_symbol_exists(XXH3_64bits_update_dispatch xxh_x86dispatch.h CHAINRING_XXH_DISPATCH)
endblock()
if(CHAINRING_XXH_DISPATCH)
  set_source_files_properties(frame_codec.cc PROPERTIES COMPILE_DEFINITIONS CHAINRING_XXH_DISPATCH)
endif()
