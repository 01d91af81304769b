chainring_find_pc(libhwy libhwy-dev)

chainring_library(rows
  SOURCES block.cc deferred_rows.cc dense_rows.cc packed_rows.cc rows.cc slot_hints.cc
          slot_index.cc slots.cc sparse_rows.cc
          ../updaters/initializer.cc ../updaters/kernels.cc ../updaters/plugins.cc
          ../updaters/updater.cc
  PUBLIC chainring_core
  PRIVATE PkgConfig::libhwy PkgConfig::libxxhash ${CMAKE_DL_LIBS})
target_include_directories(chainring_rows PRIVATE ../include)
set_source_files_properties(../updaters/kernels.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
