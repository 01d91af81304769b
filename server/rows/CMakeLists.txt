chainring_find_pc(libhwy libhwy-dev)

chainring_library(rows
  SOURCES block.cc deferred_rows.cc dense_rows.cc packed_rows.cc rows.cc slot_hints.cc
          slot_index.cc slots.cc sparse_rows.cc
          ../updaters/initializer.cc ../updaters/kernels.cc ../updaters/updater.cc
  PUBLIC chainring_core
  PRIVATE PkgConfig::libhwy PkgConfig::libxxhash)
set_source_files_properties(../updaters/kernels.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
