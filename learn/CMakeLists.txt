chainring_find(FastFloat libfast-float-dev)
chainring_find(nlohmann_json nlohmann-json3-dev)
chainring_find_pc(zlib zlib1g-dev)
chainring_find_pc(libutf8proc libutf8proc-dev)
chainring_find_pc(libzstd libzstd-dev)

# All that needs no cluster: the readers, the shuffle, the arithmetic and the training loop.
chainring_library(learn_data
  FOLDERS train chunks model reading formats text
  PUBLIC Threads::Threads absl::flat_hash_map absl::flat_hash_set
  PRIVATE absl::strings FastFloat::fast_float fmt::fmt nlohmann_json::nlohmann_json
          PkgConfig::libutf8proc PkgConfig::libxxhash PkgConfig::libzstd PkgConfig::zlib)
target_include_directories(chainring_learn_data PUBLIC ${PROJECT_SOURCE_DIR}/worker/include)
# Among conda-forge's headers is GNU libiconv's, which redirects the calls to a library that knows
# other encodings. These lead them back to glibc.
find_package(Iconv QUIET)
if(NOT Iconv_IS_BUILT_IN)
  target_compile_definitions(chainring_learn_data PUBLIC
                             libiconv=iconv libiconv_open=iconv_open libiconv_close=iconv_close)
endif()

chainring_library(learn
  FOLDERS cluster
  PUBLIC chainring_learn_data chainring_worker
  PRIVATE fmt::fmt)
