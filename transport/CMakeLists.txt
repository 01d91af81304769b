# Only the headers, which is all that conda-forge's package has.
find_path(CHAINRING_BOOST_INCLUDE_DIR boost/asio.hpp)
if(NOT CHAINRING_BOOST_INCLUDE_DIR)
  message(FATAL_ERROR "Boost was not found. On Debian, install libboost-dev.")
endif()
chainring_find(OpenSSL libssl-dev COMPONENTS Crypto SSL)

# Only the headers: rdma-core is loaded at run time.
find_path(CHAINRING_RDMA_INCLUDE_DIR rdma/rdma_cma.h)
if(NOT CHAINRING_RDMA_INCLUDE_DIR)
  message(FATAL_ERROR "rdma-core was not found. On Debian, install librdmacm-dev.")
endif()

chainring_library(transport
  FOLDERS . shared_memory verbs stream
  PUBLIC chainring_core
  PRIVATE OpenSSL::Crypto OpenSSL::SSL PkgConfig::libxxhash ${CMAKE_DL_LIBS})
target_include_directories(chainring_transport SYSTEM PRIVATE
                           ${CHAINRING_BOOST_INCLUDE_DIR} ${CHAINRING_RDMA_INCLUDE_DIR})

# core/CMakeLists.txt finds out whether xxHash can pick its vector width at run time.
if(CHAINRING_XXH_DISPATCH)
  set_source_files_properties(stream/frame_codec.cc PROPERTIES COMPILE_DEFINITIONS CHAINRING_XXH_DISPATCH)
endif()
