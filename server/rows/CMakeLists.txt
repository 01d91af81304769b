chainring_library(rows
  FOLDERS . ../updaters
  PUBLIC chainring_core absl::inlined_vector
  PRIVATE PkgConfig::libhwy PkgConfig::libxxhash ${CMAKE_DL_LIBS})
target_include_directories(chainring_rows PRIVATE ../include)
set_source_files_properties(../updaters/kernels.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
