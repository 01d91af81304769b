# What --metrics serves. Only the program links it, so the SDK needs neither library.
chainring_find_pc(prometheus-cpp-core prometheus-cpp-dev)
chainring_find_pc(libmicrohttpd libmicrohttpd-dev)

chainring_library(monitor
  PUBLIC chainring_core
  PRIVATE chainring_learn_data chainring_transport PkgConfig::libmicrohttpd
          PkgConfig::prometheus-cpp-core)
set_source_files_properties(monitor.cc PROPERTIES
  COMPILE_DEFINITIONS CHAINRING_VERSION="${PROJECT_VERSION}")
