#include "server/rows/sparse_rows.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

namespace cr::server {
namespace {

// A row is made only once its first update has succeeded. Until then it lies here.
float* ScratchRows(std::size_t floats) {
  thread_local std::vector<float> scratch;
  if (scratch.size() < floats) scratch.resize(floats);
  return scratch.data();
}

// Calls `visit(in a row, in the batch, floats)` for each field of each row.
template <typename Visit>
void ForFields(const Updater& updater, float* const* rows, const Batch& batch, Visit visit) {
  const std::span<const Field> fields = updater.fields();
  for (std::size_t f = 0; f < fields.size(); ++f) {
    const Field field = fields[f];
    float* const gathered = batch.fields[f];
    if (field.width == 1) {
      for (std::size_t i = 0; i < batch.rows; ++i) visit(rows[i] + field.offset, gathered + i, 1);
      continue;
    }
    for (std::size_t i = 0; i < batch.rows; ++i) {
      visit(rows[i] + field.offset, gathered + i * field.width, field.width);
    }
  }
}

}  // namespace

std::unique_ptr<Rows> CreateSparseRows(const TableSpec& spec, Initializer initializer) {
  return std::make_unique<SparseRows>(spec, std::move(initializer));
}

SparseRows::SparseRows(const TableSpec& spec, Initializer initializer)
    : Rows(true),
      dim_(spec.dim),
      updater_(Updater::Shared(spec.updater, spec.dim)),
      width_(static_cast<std::uint32_t>(updater_->width())),
      weights_prefetcher_(dim_),
      row_prefetcher_(width_),
      narrow_(IsNarrow(*updater_)),
      pages_(width_),
      unsaved_(pages_.entry_bytes()),
      initializer_(std::move(initializer)) {}

void Rows::PrefetchSelf() const { PrefetchRow(this, SparseRows::kHotBytes / sizeof(float)); }

void SparseRows::PrefetchLists() const { pages_.PrefetchPageList(); }

void SparseRows::Reconfigure(const UpdaterSpec& updater) {
  updater_ = Updater::Shared(updater, dim_);
  CR_CHECK(updater_->width() == width_);
}

template <typename Visit>
void SparseRows::ForSearches(std::span<const Key> keys, RowHints hints, Visit visit) const {
  if (hints.numbers != nullptr && hints.addresses != nullptr) {
    visit(Search{keys, 0, hints.numbers, hints.addresses});
    return;
  }
  constexpr std::size_t kKeysMax = 1024;
  std::array<RowNumber, kKeysMax> own_numbers;
  std::array<const void*, kKeysMax + kHintsAhead> addresses;
  for (std::size_t first = 0; first < keys.size(); first += kKeysMax) {
    const RowSearch run{this, keys.subspan(first, std::min(kKeysMax, keys.size() - first)),
                        hints.numbers != nullptr};
    RowNumber* const numbers = run.numbered ? hints.numbers + first : own_numbers.data();
    FindRows({&run, 1}, numbers, addresses.data());
    visit(Search{run.keys, first, numbers, addresses.data()});
  }
}

[[gnu::always_inline]] inline float* SparseRows::Confirm(Key key, RowNumber& number) const {
  if (pages_.Holds(number)) [[likely]] {
    std::byte* entry = pages_.At(number);
    if (RowPages::KeyAt(entry) == key) [[likely]] {
      return RowPages::RowAt(entry);
    }
  }
  number = index_.Find(pages_, key);
  return number == kNoRow ? nullptr : RowPages::RowAt(pages_.At(number));
}

template <typename Visit>
void SparseRows::ForRows(std::span<const Key> keys, RowHints hints, RowPrefetcher prefetcher,
                         Visit visit) const {
  const bool in_bursts = !narrow_ || keys.size() < kShortRunKeys;
  ForSearches(keys, hints, [&](const Search search) {
    const void* const* ahead = search.addresses + prefetcher.rows_ahead();
    for (std::size_t i = 0; i < search.keys.size(); ++i) {
      PrefetchHintsAfter(search.addresses + i, in_bursts);
      if (ahead[i] != nullptr) prefetcher.FetchRest(ahead[i]);
      float* row = Confirm(search.keys[i], search.numbers[i]);
      visit(search.first + i, search.numbers[i], row);
    }
  });
}

void SparseRows::Pull(Keys keys, float* out, RowHints hints) const {
  ForRows(keys.list, hints, weights_prefetcher_,
          [this, keys, out, dim = dim_](std::size_t i, RowNumber, const float* row) {
            if (row != nullptr) {
              CopyRow(row, dim, out + i * dim);
            } else {
              initializer_.Fill(keys.list[i], 1, out + i * dim);
            }
          });
}

std::vector<Key> SparseRows::Update(Keys keys, const float* values, RowHints hints) {
  std::vector<Key> overflowed;
  if (narrow_) {
    const std::size_t rows_max = BatchRows(width_);
    ForSearches(keys.list, hints, [&](const Search& all) {
      for (std::size_t i = 0; i < all.keys.size(); i += rows_max) {
        const Search batch{all.keys.subspan(i, std::min(rows_max, all.keys.size() - i)),
                           all.first + i, all.numbers + i, all.addresses + i};
        UpdateGathered(batch, values + batch.first * dim_, overflowed);
      }
    });
    index_.EndBatch(pages_);
    return overflowed;
  }
  ForRows(keys.list, hints, row_prefetcher_, [&](std::size_t i, RowNumber& number, float* row) {
    const Key key = keys.list[i];
    if (row == nullptr) FillInitial(key, row = ScratchRows(width_));
    if (!updater_->UpdateRow(row, values + i * dim_)) {
      overflowed.push_back(key);
    } else if (number == kNoRow) {
      CopyRow(row, width_, Overwrite(key, number, Writer::kHead));
    } else {
      NoteChanged(number, Writer::kHead);
    }
  });
  index_.EndBatch(pages_);
  return overflowed;
}

void SparseRows::UpdateGathered(const Search& search, const float* values,
                                std::vector<Key>& overflowed) {
  const std::span<const Key> keys = search.keys;
  const std::size_t count = keys.size();
  RowNumber* const numbers = search.numbers;
  const RowPrefetcher prefetcher = row_prefetcher_;
  const void* const* ahead = search.addresses + prefetcher.rows_ahead();
  std::array<float*, kBatchRowsMax> rows;
  bool any_absent = false;
  for (std::size_t i = 0; i < count; ++i) {
    PrefetchHintsAfter(search.addresses + i, count < kShortRunKeys);
    if (ahead[i] != nullptr) prefetcher.FetchRest(ahead[i]);
    rows[i] = Confirm(keys[i], numbers[i]);
    if (rows[i] == nullptr) [[unlikely]] {
      any_absent = true;
      FillInitial(keys[i], rows[i] = ScratchRows(kBatchFloats) + i * width_);
    }
  }

  alignas(kCacheLineBytes) std::array<float, kBatchFloats> memory;
  std::array<bool, kBatchRowsMax> refused;
  std::fill_n(refused.begin(), count, false);
  const Batch batch = updater_->View(memory.data(), count, 0, count);
  ForFields(*updater_, rows.data(), batch,
            [](const float* row, float* copy, std::size_t n) { CopyRow(row, n, copy); });
  const std::size_t refusals = updater_->Update(batch, values, refused.data());
  ForFields(*updater_, rows.data(), batch,
            [](float* row, const float* copy, std::size_t n) { CopyRow(copy, n, row); });

  if (refusals == 0 && !any_absent) {
    NoteChanged(std::span<const RowNumber>(numbers, count), Writer::kHead);
    return;
  }
  for (std::size_t i = 0; i < count; ++i) {
    if (refused[i]) {
      overflowed.push_back(keys[i]);
    } else if (numbers[i] != kNoRow) {
      NoteChanged(numbers[i], Writer::kHead);
    } else {
      // A key that is repeated has just been added.
      numbers[i] = index_.Find(pages_, keys[i]);
      CopyRow(rows[i], width_, Overwrite(keys[i], numbers[i], Writer::kHead));
    }
  }
}

void SparseRows::FillInitial(Key key, float* row) const {
  initializer_.Fill(key, 1, row);
  updater_->Start(updater_->View(row, 1, 0, 1));
}

void SparseRows::Set(Keys keys, const float* weights) {
  ForRows(keys.list, {}, row_prefetcher_, [&](std::size_t i, RowNumber number, float*) {
    float* row = Overwrite(keys.list[i], number, Writer::kHead);
    CopyFinite(weights + i * dim_, dim_, row);
    updater_->Start(updater_->View(row, 1, 0, 1));
  });
  index_.EndBatch(pages_);
}

void SparseRows::Put(std::span<const Key> keys, const float* rows, Writer writer) {
  ForRows(keys, {}, row_prefetcher_, [&](std::size_t i, RowNumber number, float*) {
    CopyFinite(rows + i * width_, width_, Overwrite(keys[i], number, writer));
  });
  index_.EndBatch(pages_);
}

void SparseRows::Erase(std::span<const Key> keys, Writer writer) {
  ForRows(keys, {}, RowPrefetcher(0), [&](std::size_t, RowNumber number, float*) {
    if (number != kNoRow) Remove(number, writer);
  });
  index_.EndRemovals(pages_);
}

void SparseRows::Locate(std::span<const Key> keys, RowHints hints, RowNumber* numbers) const {
  ForRows(keys, hints, RowPrefetcher(0),
          [numbers](std::size_t i, RowNumber number, float*) { numbers[i] = number; });
}

RowNumber SparseRows::Insert(Key key, const float* row, ExportMark mark) {
  const RowNumber number = pages_.LeastFree();
  CopyFinite(row, width_, Add(number, key, Writer::kHead));
  marks_.Set(number, mark);
  return number;
}

void SparseRows::Remove(std::span<const RowNumber> numbers) {
  for (const RowNumber number : numbers) Remove(number, Writer::kHead);
  index_.EndRemovals(pages_);
}

void SparseRows::Get(Keys keys, bool* stored, float* rows) const {
  const RowPrefetcher prefetcher = rows != nullptr ? row_prefetcher_ : RowPrefetcher(0);
  ForRows(keys.list, {}, prefetcher, [&](std::size_t i, RowNumber, const float* row) {
    stored[i] = row != nullptr;
    if (rows != nullptr && row != nullptr) CopyRow(row, width_, rows + i * width_);
  });
}

Rows::Growth SparseRows::GrowthOf(Keys keys) const {
  std::size_t absent = 0;
  ForRows(keys.list, {}, RowPrefetcher(0),
          [&](std::size_t, RowNumber number, float*) { absent += number == kNoRow ? 1 : 0; });
  constexpr std::size_t kIndexBytes = 8;  // Of a row, rounded up.
  const std::size_t reused = std::min(absent, pages_.capacity() - pages_.size());
  return {absent > 0, (absent - reused) * (pages_.entry_bytes() + kIndexBytes)};
}

void SparseRows::Mark(Keys keys, ExportMark mark, RowHints hints) {
  ForRows(keys.list, hints, RowPrefetcher(0), [&](std::size_t, RowNumber number, float*) {
    if (number == kNoRow || marks_.At(number) == mark) return;
    marks_.Set(number, mark);
    NoteChanged(number, Writer::kHead);
  });
}

void SparseRows::OfferKeys(MarkFilter filter, LeastKeys& least) const {
  constexpr RowNumber kRowsAhead = 32;
  for (RowNumber n = pages_.NextHeld(0); n < pages_.end(); n = pages_.NextHeld(n + 1)) {
    if (pages_.Holds(n + kRowsAhead)) __builtin_prefetch(pages_.At(n + kRowsAhead));
    if (filter.Takes(marks_.At(n))) least.Offer(RowPages::KeyAt(pages_.At(n)));
  }
}

void SparseRows::NumberInKeyOrder() {
  CR_CHECK(!tracking_[0] && !tracking_[1]);
  const RowPages old = std::exchange(pages_, RowPages(width_));
  index_ = RowIndex();
  std::vector<std::pair<Key, RowNumber>> order;
  order.reserve(old.size());
  for (RowNumber n = old.NextHeld(0); n < old.end(); n = old.NextHeld(n + 1)) {
    order.emplace_back(RowPages::KeyAt(old.At(n)), n);
  }
  std::sort(order.begin(), order.end());
  for (const auto& [key, number] : order) {
    CopyRow(RowPages::RowAt(old.At(number)), width_,
            Add(pages_.end(), key, Writer::kImage, order.size()));
  }
}

float* SparseRows::Overwrite(Key key, RowNumber& number, Writer writer) {
  if (number == kNoRow) return Add(number = pages_.LeastFree(), key, writer);
  NoteChanged(number, writer);
  return RowPages::RowAt(pages_.At(number));
}

float* SparseRows::Add(RowNumber number, Key key, Writer writer, std::size_t rows_expected) {
  float* row = pages_.Add(number, key);
  index_.Insert(pages_, number, rows_expected);
  NoteRekeyed(number, writer);
  return row;
}

void SparseRows::Remove(RowNumber number, Writer writer) {
  index_.Remove(pages_, number);
  pages_.Remove(number);
  marks_.Set(number, 0);
  NoteRekeyed(number, writer);
}

void SparseRows::NoteRekeyed(RowNumber number, Writer writer) {
  unsaved_.Add(number);
  ForTrackers(writer, [&](Changes& changes) {
    std::vector<NumberRun>& runs = changes.rekeyed;
    if (!runs.empty() && runs.back().end() == number) {
      ++runs.back().count;
      return;
    }
    runs.push_back({number, 1});
    // Merged runs have gaps between them, so this halves a list that churn has filled with repeats.
    if (runs.size() > pages_.end() + std::size_t{16}) changes.MergeRekeyed();
  });
}

std::uint64_t SparseRows::MemoryBytes() const {
  std::uint64_t bytes = sizeof(*this) + pages_.MemoryBytes() + index_.MemoryBytes() +
                        unsaved_.MemoryBytes() + marks_.MemoryBytes();
  for (const Changes& changes : changes_) {
    bytes += changes.changed.MemoryBytes() + changes.rekeyed.capacity() * sizeof(NumberRun);
  }
  return bytes;
}

}  // namespace cr::server
