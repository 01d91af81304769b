chainring_find_pc(libisal libisal-dev)
chainring_find_pc(rocksdb librocksdb-dev)

chainring_library(storage
  SOURCES fast_crc.cc file_log.cc job_threads.cc log_file.cc map_log.cc migration.cc
          rocks_cold_store.cc rocks_disk.cc rocks_folder.cc rocks_store.cc system_file.cc
  PUBLIC chainring_core
  PRIVATE PkgConfig::libisal PkgConfig::rocksdb PkgConfig::libxxhash)

# Nothing of ours calls what fast_crc.cc defines, so the linker must be told to keep and export it.
set(crc_symbol _ZN7rocksdb6crc32c6ExtendEjPKcm)
target_link_options(chainring_storage INTERFACE
                    LINKER:--undefined=${crc_symbol},--export-dynamic-symbol=${crc_symbol})

if(CHAINRING_XXH_DISPATCH)
  set_source_files_properties(rocks_store.cc PROPERTIES COMPILE_DEFINITIONS CHAINRING_XXH_DISPATCH)
endif()
