#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "learn/formats/rows.h"
#include "learn/model/spill.h"

namespace cr::learn {

struct RowStoreLimits {
  std::size_t memory_bytes = std::size_t{32} << 20;
  std::size_t window_bytes = std::size_t{8} << 20;  // What a worker holds and shuffles at once.
  std::size_t chunk_bytes = std::size_t{16} << 10;  // The unit of reading out of order.
};

// Parsed rows, kept so that they can be read in another order in bounded memory, whatever they came
// from, and so that no epoch parses them again.
class RowStore {
 public:
  explicit RowStore(const RowStoreLimits& limits = {})
      : limits_(limits), spill_(limits.memory_bytes) {}

  void Append(const Rows& rows);
  std::uint64_t rows() const { return rows_; }
  std::uint64_t features() const { return features_; }

 private:
  friend class RowCursor;

  RowStoreLimits limits_;
  Spill spill_;
  std::vector<std::uint64_t> chunk_starts_;
  std::vector<std::uint64_t> words_;
  std::uint64_t rows_ = 0;
  std::uint64_t features_ = 0;
};

struct RowOrder {
  bool shuffle = false;
  std::uint64_t seed = 0;
  std::uint32_t epochs = 1;
  std::uint32_t rank = 0;
  std::uint32_t workers = 1;
  std::uint32_t batch = 128;
};

// One rank's share of a finished store. In each epoch the ranks together get every row once. The
// batches depend only on the sequence of the stored rows and on the RowOrder.
//
// A store that fits in a window is shuffled whole. From a larger one, each window draws one chunk
// out of every stretch, so that it holds the classes in their true proportion even if the input is
// sorted by them.
class RowCursor {
 public:
  RowCursor(const RowStore& store, const RowOrder& order);

  // False at the end. A batch lies within one epoch.
  bool Next(Rows& batch) { return Next(batch, order_.batch); }
  bool Next(Rows& batch, std::uint32_t rows);
  // Returns the epoch of the last batch, counted from 0.
  std::uint32_t epoch() const { return epoch_; }

 private:
  void LoadWindow();
  void LoadChunks(std::uint64_t first, std::uint64_t end);
  void KeepOwnBatches();

  const RowStore& store_;
  RowOrder order_;
  bool fits_in_window_;
  std::uint64_t windows_;
  std::uint32_t epoch_ = 0;
  std::uint64_t next_window_;
  std::vector<std::uint64_t> words_;
  std::size_t loaded_ = 0;           // The part of words_ that is the window.
  std::vector<std::size_t> starts_;  // Of the window's rows, in the order of their use.
  std::size_t used_ = 0;
};

}  // namespace cr::learn
