// A load on a table larger than memory, for bench/cold_rows.py.
//
//   chainring_cold fill|skewed|uniform ROWS DIM SECONDS cluster MANAGER DTYPE
//   chainring_cold fill|skewed|uniform ROWS DIM SECONDS rocksdb FOLDER MEMORY_BYTES
//
// `fill` writes every row. The others take a filled table, and time a round for each line of input.
// Each prints a line of JSON when it is ready and after each round, and at the end of its input
// checks a sample of the rows.
//
// Every batch is drawn afresh, since a cycle of batches would come to fit in memory.
#include <chrono>
#include <cmath>
#include <cstdio>
#include <iostream>
#include <stdexcept>

#include "bench/cold/store.h"
#include "cli/output/json.h"
#include "learn/formats/random.h"

namespace cr::bench::cold {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr std::uint64_t kBatchRows = 4096;
// A skewed load sends all but kColdShare of its keys to one row in kRowsForEachHot.
constexpr std::uint64_t kRowsForEachHot = 100;
constexpr double kColdShare = 0.008;
constexpr std::uint64_t kRowsForEachChecked = 1009;
// Weights and gradients are multiples of this, so that no float32 sum is rounded.
constexpr float kUnit = 0x1p-10F;

Key KeyOf(std::uint64_t row) { return learn::Mix(row + 1); }

// Position i of a batch has a row whose number is i modulo kBatchRows, so no key repeats.
class Load {
 public:
  Load(std::uint64_t rows, std::uint32_t dim)
      : batches_(rows / kBatchRows),
        dim_(dim),
        keys_(kBatchRows),
        gradients_(kBatchRows * dim, kUnit),
        steps_((rows - 1) / kRowsForEachChecked + 1) {
    if (rows == 0 || rows % kBatchRows != 0 || dim == 0) {
      throw std::invalid_argument("ROWS must be a multiple of 4096, and neither it nor DIM 0");
    }
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      checked_keys_.push_back(KeyOf(i * kRowsForEachChecked));
    }
  }

  void Fill(Store& store) {
    std::vector<float> rows(kBatchRows * dim_);
    for (std::uint64_t first = 0; first < batches_ * kBatchRows; first += kBatchRows) {
      for (std::uint64_t i = 0; i < kBatchRows; ++i) keys_[i] = KeyOf(first + i);
      for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = FillValue(first * dim_ + i);
      store.Set(keys_, rows);
    }
    store.Flush();
    for (std::size_t i = 0; i < steps_.size() * dim_; ++i) {
      start_.push_back(FillValue(i / dim_ * kRowsForEachChecked * dim_ + i % dim_));
    }
  }

  // For a table that an earlier run has filled. Returns once the hot rows have been used.
  void Resume(Store& store, bool skewed) {
    start_ = ReadChecked(store);
    random_ = learn::Random(static_cast<std::uint64_t>(Clock::now().time_since_epoch().count()));
    for (std::uint64_t batch = 0; skewed && batch < batches_; batch += kRowsForEachHot) {
      Step(store, [&] { return batch; });
    }
    store.Flush();
  }

  // Returns the keys a second.
  double Time(Store& store, bool skewed, Seconds length, std::uint64_t& keys) {
    const std::uint64_t hot = (batches_ - 1) / kRowsForEachHot + 1;
    const auto draw = [&] {
      const bool any = !skewed || random_.Uniform() < kColdShare;
      return any ? random_.Below(batches_) : random_.Below(hot) * kRowsForEachHot;
    };
    const Clock::time_point began = Clock::now();
    for (keys = 0; keys == 0 || Clock::now() - began < length; keys += kBatchRows)
      Step(store, draw);
    store.Flush();
    return static_cast<double>(keys) / Seconds(Clock::now() - began).count();
  }

  // `tolerance` is relative, and is for narrow rows.
  void Check(Store& store, float tolerance) const {
    const std::vector<float> rows = ReadChecked(store);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const float expected = start_[i] - kUnit * static_cast<float>(steps_[i / dim_]);
      if (std::abs(rows[i] - expected) <= tolerance * std::abs(expected)) continue;
      throw std::runtime_error("key " + std::to_string(checked_keys_[i / dim_]) + " holds " +
                               std::to_string(rows[i]) + ", not " + std::to_string(expected));
    }
  }

 private:
  // Twenty random bits, so that no store gains from compression.
  static float FillValue(std::uint64_t place) {
    return kUnit * static_cast<float>(1 + (learn::Mix(place) >> 44));
  }

  template <typename DrawBatch>
  void Step(Store& store, const DrawBatch& draw) {
    for (std::uint64_t i = 0; i < kBatchRows; ++i) {
      const std::uint64_t row = draw() * kBatchRows + i;
      keys_[i] = KeyOf(row);
      if (row % kRowsForEachChecked == 0) ++steps_[row / kRowsForEachChecked];
    }
    store.Step(keys_, gradients_);
  }

  std::vector<float> ReadChecked(Store& store) const {
    std::vector<float> rows;
    for (std::size_t first = 0; first < checked_keys_.size(); first += kBatchRows) {
      const std::size_t count = std::min(kBatchRows, checked_keys_.size() - first);
      const std::vector<float> some = store.Read(std::span(checked_keys_).subspan(first, count));
      rows.insert(rows.end(), some.begin(), some.end());
    }
    return rows;
  }

  const std::uint64_t batches_;
  const std::size_t dim_;
  std::vector<Key> keys_;
  const std::vector<float> gradients_;
  learn::Random random_{0};
  // These three are about the rows that are checked.
  std::vector<std::uint32_t> steps_;
  std::vector<Key> checked_keys_;
  std::vector<float> start_;
};

void PrintLine(const cli::Json::Members& members) {
  std::cout << cli::Json::Object(members).text() << std::endl;
}

void Run(const std::vector<std::string>& words) {
  if (words.size() != 8 || (words[1] != "fill" && words[1] != "skewed" && words[1] != "uniform") ||
      (words[5] != "cluster" && words[5] != "rocksdb")) {
    throw std::invalid_argument(
        "expected fill|skewed|uniform ROWS DIM SECONDS, and then cluster MANAGER DTYPE or rocksdb "
        "FOLDER MEMORY_BYTES");
  }
  const bool skewed = words[1] == "skewed";
  const bool cluster = words[5] == "cluster";
  const auto dim = static_cast<std::uint32_t>(std::stoul(words[3]));
  const Seconds length(std::stod(words[4]));
  Load load(std::stoull(words[2]), dim);
  const std::unique_ptr<Store> store = cluster
                                           ? OpenCluster(words[6], dim, words[7])
                                           : OpenRocksLoop(words[6], dim, std::stoull(words[7]));
  const Clock::time_point began = Clock::now();
  words[1] == "fill" ? load.Fill(*store) : load.Resume(*store, skewed);
  const Seconds spent = Clock::now() - began;
  store->Settle();
  PrintLine({{"seconds", spent.count()}});
  for (std::string line; std::getline(std::cin, line);) {
    std::uint64_t keys = 0;
    const double rate = load.Time(*store, skewed, length, keys);
    store->Settle();
    PrintLine({{"keys", keys}, {"keys_per_second", rate}});
  }
  load.Check(*store, cluster && words[7] != "float32" ? 0x1p-7F : 0);
}

}  // namespace
}  // namespace cr::bench::cold

int main(int argc, char** argv) try {
  cr::bench::cold::Run({argv, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "chainring_cold: %s\n", error.what());
  return 1;
}
