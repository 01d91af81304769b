#include "learn/model/row_store.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

#include "learn/formats/random.h"

namespace cr::learn {
namespace {

constexpr std::size_t kWordBytes = sizeof(std::uint64_t);
// A batch of very long rows ends early.
constexpr std::size_t kBatchFeaturesMax = std::size_t{4} << 20;
constexpr std::size_t kPrefetchRows = 4;
constexpr std::size_t kLineWords = 8;
constexpr std::size_t kPrefetchWords = 6 * kLineWords;

// A stored row is this word, its keys and, unless they are all 1, its values, two to a word. A
// quantity that it is to predict takes one more word.
struct RowHead {
  std::uint32_t features : 29;
  std::uint32_t has_quantity : 1;
  std::uint32_t positive : 1;
  std::uint32_t has_values : 1;
  float weight;

  std::size_t Words() const {
    return 1 + std::size_t{features} + (has_values ? (features + 1) / 2 : 0) + has_quantity;
  }
};

std::uint64_t DivideUp(std::uint64_t a, std::uint64_t b) { return (a + b - 1) / b; }

// Leaves `rows` short of the values at its end that are 1, to be filled in at one go.
void Unpack(const std::uint64_t* words, Rows& rows) {
  const auto head = std::bit_cast<RowHead>(words[0]);
  const std::size_t begin = rows.keys.size();
  rows.keys.insert(rows.keys.end(), words + 1, words + 1 + head.features);
  if (head.has_values) {
    rows.values.resize(rows.keys.size(), 1);
    std::memcpy(&rows.values[begin], words + 1 + head.features, head.features * sizeof(float));
  }
  if (!head.has_quantity) return rows.EndRow(head.positive, head.weight);
  rows.EndQuantityRow(std::bit_cast<float>(static_cast<std::uint32_t>(words[head.Words() - 1])),
                      head.weight);
}

}  // namespace

void RowStore::Append(const Rows& rows) {
  words_.clear();
  for (const Rows::Row& row : rows.rows) {
    const std::uint64_t offset = spill_.size() + words_.size() * kWordBytes;
    if (chunk_starts_.empty() || offset - chunk_starts_.back() >= limits_.chunk_bytes) {
      chunk_starts_.push_back(offset);
    }
    const auto values = std::span(rows.values).subspan(row.begin, row.end - row.begin);
    const bool has_values = std::count(values.begin(), values.end(), 1.0F) != std::ssize(values);
    const bool has_quantity = row.target != static_cast<float>(row.positive);
    const RowHead head{row.end - row.begin, has_quantity, row.positive, has_values, row.weight};
    words_.push_back(std::bit_cast<std::uint64_t>(head));
    words_.insert(words_.end(), rows.keys.begin() + row.begin, rows.keys.begin() + row.end);
    if (has_values) {
      const std::size_t begin = words_.size();
      words_.resize(begin + DivideUp(values.size(), 2));
      std::memcpy(&words_[begin], values.data(), values.size_bytes());
    }
    if (has_quantity) words_.push_back(std::bit_cast<std::uint32_t>(row.target));
  }
  spill_.Append(std::as_bytes(std::span(words_)));
  rows_ += rows.size();
  features_ += rows.keys.size();
}

RowCursor::RowCursor(const RowStore& store, const RowOrder& order)
    : store_(store),
      order_(order),
      fits_in_window_(store.spill_.size() <= store.limits_.window_bytes),
      // Every rank gets as many windows, so that all ranks finish together.
      windows_(order.workers *
               DivideUp(store.spill_.size(), store.limits_.window_bytes * order.workers)),
      next_window_(order.rank) {}

bool RowCursor::Next(Rows& batch, std::uint32_t rows) {
  batch.Clear();
  while (batch.size() < rows && batch.keys.size() < kBatchFeaturesMax) {
    if (used_ < starts_.size()) {
      if (used_ + kPrefetchRows < starts_.size()) {
        const std::size_t ahead = starts_[used_ + kPrefetchRows];
        const std::size_t end = std::min(ahead + kPrefetchWords, words_.size());
        for (std::size_t at = ahead; at < end; at += kLineWords) __builtin_prefetch(&words_[at]);
      }
      Unpack(&words_[starts_[used_++]], batch);
    } else if (next_window_ < windows_) {
      LoadWindow();
      next_window_ += order_.workers;
    } else if (batch.size() == 0 && epoch_ + 1 < order_.epochs) {
      ++epoch_;
      next_window_ = order_.rank;
    } else {
      break;
    }
  }
  batch.values.resize(batch.keys.size(), 1);
  return batch.size() > 0;
}

void RowCursor::LoadWindow() {
  const std::uint64_t chunks = store_.chunk_starts_.size();
  const std::uint64_t epoch_seed = Random(order_.seed, epoch_).Next();
  loaded_ = 0;
  starts_.clear();
  used_ = 0;
  if (fits_in_window_) {
    LoadChunks(0, chunks);
  } else if (!order_.shuffle) {
    const std::uint64_t each = DivideUp(chunks, windows_);
    LoadChunks(next_window_ * each, (next_window_ + 1) * each);
  } else {
    Random turns(epoch_seed);
    for (std::uint64_t stretch = 0; stretch < chunks; stretch += windows_) {
      const std::uint64_t chunk = stretch + (next_window_ + turns.Below(windows_)) % windows_;
      LoadChunks(chunk, chunk + 1);
    }
  }
  if (order_.shuffle)
    Random(epoch_seed, fits_in_window_ ? 1 : 1 + next_window_).Shuffle(std::span(starts_));
  if (fits_in_window_) KeepOwnBatches();
}

void RowCursor::LoadChunks(std::uint64_t first, std::uint64_t end) {
  const auto offset = [&](std::uint64_t chunk) {
    return chunk < store_.chunk_starts_.size() ? store_.chunk_starts_[chunk] : store_.spill_.size();
  };
  const std::size_t begin = loaded_;
  loaded_ += (offset(end) - offset(first)) / kWordBytes;
  if (words_.size() < loaded_) words_.resize(loaded_);
  store_.spill_.Read(offset(first),
                     std::as_writable_bytes(std::span(words_).subspan(begin, loaded_ - begin)));
  // Now, while they are in the cache.
  for (std::size_t at = begin; at < loaded_; at += std::bit_cast<RowHead>(words_[at]).Words()) {
    starts_.push_back(at);
  }
}

// Every rank has shuffled the same rows in the same way. The deal goes on from epoch to epoch.
void RowCursor::KeepOwnBatches() {
  const std::uint64_t dealt = epoch_ * DivideUp(starts_.size(), order_.batch);
  std::size_t kept = 0;
  for (std::size_t i = 0; i < starts_.size(); ++i) {
    if ((dealt + i / order_.batch) % order_.workers == order_.rank) starts_[kept++] = starts_[i];
  }
  starts_.resize(kept);
}

}  // namespace cr::learn
