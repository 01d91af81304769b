# libchainring-ps. worker/pslite is the interface of ps-lite on the SDK and the transport. This
# folder adds a manager and a server to it, which worker/ may not use.
set(pslite ${PROJECT_SOURCE_DIR}/worker/pslite)
set(sources)
chainring_unity(sources pslite_host process_host.cc ../cluster/dmlc.cc)
add_library(chainring_ps SHARED ${sources})
add_library(chainring::ps ALIAS chainring_ps)
chainring_precompile(chainring_ps)
target_link_libraries(chainring_ps
  PRIVATE "$<BUILD_INTERFACE:chainring_server;chainring_membership>"
          $<BUILD_INTERFACE:$<LINK_LIBRARY:WHOLE_ARCHIVE,chainring_pslite>>
          $<BUILD_INTERFACE:absl::strings>)
target_include_directories(chainring_ps PUBLIC $<BUILD_INTERFACE:${pslite}/include>)
target_compile_features(chainring_ps PUBLIC cxx_std_14)
target_link_options(chainring_ps
  PRIVATE LINKER:-z,nodelete LINKER:--version-script=${pslite}/exports.map
  INTERFACE -pthread)
set_target_properties(chainring_ps PROPERTIES
  OUTPUT_NAME chainring-ps
  EXPORT_NAME ps
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
