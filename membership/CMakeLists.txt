chainring_library(membership
  FOLDERS . etcd manager chains clients servers state
  PUBLIC chainring_core
  PRIVATE chainring_storage chainring_transport)
add_subdirectory(etcd)
