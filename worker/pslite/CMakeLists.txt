# cli/pslite makes libchainring-ps of this.
set(sources)
chainring_unity(sources pslite_job job.cc links.cc message.cc scheduler.cc)
chainring_unity(sources pslite_apps app.cc customer.cc pairs.cc postoffice.cc switchboard.cc tables.cc)
chainring_library(pslite
  SOURCES ${sources}
  PUBLIC chainring_worker chainring_transport
  PRIVATE absl::strings)
target_include_directories(chainring_pslite PUBLIC
                           $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
