set(sources)
chainring_unity(sources membership_process *.cc etcd/*.cc)
chainring_unity(sources membership_manager manager/*.cc clients/*.cc)
chainring_unity(sources membership_chains chains/*.cc servers/*.cc state/*.cc)
chainring_library(membership
  SOURCES ${sources}
  PUBLIC chainring_core
  PRIVATE chainring_storage chainring_transport)
add_subdirectory(etcd)
