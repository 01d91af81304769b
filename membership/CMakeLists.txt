chainring_library(membership
  PUBLIC chainring_core
  PRIVATE chainring_storage chainring_transport)
add_subdirectory(etcd)
