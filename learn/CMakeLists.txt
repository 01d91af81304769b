chainring_find(FastFloat libfast-float-dev)
chainring_find(nlohmann_json nlohmann-json3-dev)
chainring_find_pc(zlib zlib1g-dev)
chainring_find_pc(libutf8proc libutf8proc-dev)
chainring_find_pc(libzstd libzstd-dev)

# All that needs no cluster: the readers, the shuffle, the arithmetic and the training loop.
chainring_library(learn_data
  SOURCES catalog.cc cells.cc chunk_reader.cc chunk_work.cc chunks.cc click_stream.cc decode.cc
          folder_watch.cc learner.cc lines.cc logistic.cc meter.cc metrics.cc numbers.cc
          open_file.cc passes.cc plan.cc predict.cc profile.cc reader.cc recognizer.cc row_store.cc
          schedule.cc schema.cc shared_reader.cc sniff.cc source.cc sparse_parser.cc spill.cc
          table_parser.cc tally.cc team.cc text.cc train.cc train_checks.cc
  PUBLIC Threads::Threads
  PRIVATE absl::strings FastFloat::fast_float fmt::fmt nlohmann_json::nlohmann_json
          PkgConfig::libutf8proc PkgConfig::libxxhash PkgConfig::libzstd PkgConfig::zlib)
target_include_directories(chainring_learn_data PUBLIC ${PROJECT_SOURCE_DIR}/worker/include)

chainring_library(learn
  SOURCES table_model.cc
  PUBLIC chainring_learn_data chainring_worker
  PRIVATE fmt::fmt)
