chainring_find(Boost libboost-dev 1.74)
chainring_find(OpenSSL libssl-dev COMPONENTS Crypto SSL)

# Only the headers: rdma-core is loaded at run time.
find_path(CHAINRING_RDMA_INCLUDE_DIR rdma/rdma_cma.h)
if(NOT CHAINRING_RDMA_INCLUDE_DIR)
  message(FATAL_ERROR "rdma-core was not found. On Debian, install librdmacm-dev.")
endif()

chainring_library(transport
  FOLDERS . shared_memory verbs stream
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
  set_source_files_properties(stream/frame_codec.cc PROPERTIES COMPILE_DEFINITIONS CHAINRING_XXH_DISPATCH)
endif()
