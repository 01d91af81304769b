#include <algorithm>
#include <array>
#include <utility>

#include "server/rows/bucket_table.h"
#include "server/rows/row_list.h"
#include "server/rows/slot_hints.h"
#include "server/rows/sparse_image.h"
#include "server/rows/stores.h"
#include "server/updaters/initializer.h"

namespace cr::server {
namespace {

constexpr std::uint64_t kHashMax = ~std::uint64_t{0};

// Sparse rows of `kWidth` floats, weights and state, which is few enough to lie beside their keys.
//
// Write-behind takes many changes at long intervals, and finds them by marks in the table. A delta
// takes few, and going back for those would cost as much as the push did, so they are listed as
// they are made.
template <std::size_t kWidth>
class PackedRows final : public Rows {
 public:
  PackedRows(const TableSpec& spec, std::unique_ptr<Updater> updater)
      : updater_(std::move(updater)), initializer_(spec), dim_(spec.dim) {}

  void Reconfigure(const UpdaterSpec& updater) override {
    updater_ = Updater::Create(updater, dim_);
    CR_CHECK(updater_->width() == kWidth);
  }

  void Pull(Keys keys, float* out, RowHints) const override {
    ForBatches(keys.list, [&](std::span<const Key> batch, std::size_t first, Found& found) {
      const std::size_t dim = kWidth == 1 ? 1 : dim_;
      float* to = out + first * dim;
      std::array<Slot, kBatchRowsMax> guesses;
      for (std::size_t i = 0; i < batch.size(); ++i, to += dim) {
        guesses[i] = found.places[i].guess();
        if (found.places[i].bucket != nullptr) {
          CopyRow(found.places[i].row().data(), dim, to);
        } else {
          initializer_.Fill(batch[i], 1, to);
        }
      }
      if (found.absent <= batch.size() / 8) NoteSlots(this, batch, guesses.data());
    });
  }

  std::vector<Key> Update(Keys keys, const float* values, RowHints) override {
    std::vector<Key> overflowed;
    ForBatches(keys.list, [&](std::span<const Key> batch, std::size_t first, Found& found) {
      UpdateBatch(batch, values + first * dim_, found, overflowed);
    });
    EndWrite();
    return overflowed;
  }

  void Set(Keys keys, const float* weights) override {
    Row fresh{};
    updater_->Start(updater_->View(fresh.data(), 1, 0, 1));
    ForBatches(keys.list, [&](std::span<const Key> batch, std::size_t first, Found& found) {
      const auto row_of = [&](std::size_t i) {
        Row row = fresh;
        CopyRow(weights + (first + i) * dim_, std::min(dim_, kWidth), row.data());
        return row;
      };
      Store(batch, found, row_of);
      if (delta_) delta_->rows.Add(batch, row_of);
    });
    EndWrite();
  }

  void Erase(Keys keys) override { EraseFor(delta_.get(), keys.list); }

  std::size_t width() const override { return kWidth; }

  void Get(Keys keys, bool* stored, float* rows) const override {
    ForBatches(keys.list, [&](std::span<const Key> batch, std::size_t first, Found& found) {
      for (std::size_t i = 0; i < batch.size(); ++i) {
        stored[first + i] = found.places[i].bucket != nullptr;
        if (rows == nullptr || !stored[first + i]) continue;
        std::copy_n(found.places[i].row().data(), kWidth, rows + (first + i) * kWidth);
      }
    });
  }

  void Put(Keys keys, const float* rows) override {
    PutFor(delta_.get(), keys.list, rows);
    EndWrite();
  }

  Growth GrowthOf(Keys keys) const override {
    std::size_t absent = 0;
    ForBatches(keys.list, [&](auto, std::size_t, Found& found) { absent += found.absent; });
    return SparseGrowth(absent, std::max(rows_most_, table_.size()) - table_.size(), kWidth);
  }

  std::size_t Scan(KeyRange range, std::size_t rows_max, ByteWriter& out) const override {
    rows_max = std::min(rows_max, table_.size());
    if (rows_max == 0) return 0;
    LeastKeys least(range, rows_max);
    table_.ForEach(0, kHashMax, [&](Key key, const Row& row) { least.Offer(key, row.data()); });
    return least.Write(dim_, out);
  }

  void Track(Tracker tracker, bool on) override {
    if (tracker == Tracker::kWriteBehind) {
      table_.Track(on);
      if (!on) erased_behind_ = {};
    } else if (on != (delta_ != nullptr)) {
      delta_ = on ? std::make_unique<Delta>() : nullptr;
    }
  }

  bool HasChanges(Tracker tracker) const override {
    if (tracker == Tracker::kWriteBehind) return table_.HasChanges() || !erased_behind_.empty();
    return delta_ != nullptr && (delta_->rows.size() > 0 || !delta_->erased.empty());
  }

  void TakeChanges(Tracker tracker, ByteWriter& out) override {
    RowList<kWidth> rows;
    if (tracker == Tracker::kWriteBehind) {
      table_.TakeChanges([&](Key key, const Row& row) { rows.Add(key, row); });
      return rows.TakeImage(erased_behind_.Take(), out);
    }
    if (delta_ == nullptr) return rows.TakeImage({}, out);
    if (delta_->rows.size() > delta_->distinct) delta_->rows.Merge();
    if (!delta_->erased.empty()) {
      delta_->rows.RemoveIf([&](Key key) { return !table_.Contains(key); });
    }
    delta_->rows.TakeImage(delta_->erased.Take(), out);
    delta_->distinct = 0;
  }

  // Rows move, but their hashes do not: a page is a range of those. The cursor's `end` holds the
  // length of the ranges, fixed at the start so that a table which grows cannot outrun its pass.
  // Its pages grow with it instead.
  bool NextPage(Cursor& cursor, std::size_t bytes_max, ByteWriter& out) const override {
    if (cursor.next == 0) {
      cursor.end = kHashMax / (ImageBytes() / std::max(bytes_max, kRowBytes) + 1);
    }
    RowList<kWidth> rows;
    while (cursor.end != 0 && rows.size() == 0) {
      const std::uint64_t last = cursor.next + std::min(cursor.end, kHashMax - cursor.next);
      table_.ForEach(cursor.next, last, [&](Key key, const Row& row) { rows.Add(key, row); });
      cursor = last == kHashMax ? Cursor{kHashMax, 0} : Cursor{last + 1, cursor.end};
    }
    if (rows.size() == 0) return false;
    rows.TakeImage({}, out);
    return true;
  }

  bool Valid(std::span<const std::byte> bytes) const override {
    return SparseImage::Valid(bytes, kWidth);
  }

  void Apply(std::span<const std::byte> bytes) override {
    const std::optional<SparseImage> image = SparseImage::Parse(bytes, kWidth);
    CR_CHECK(image.has_value());
    EraseFor(nullptr, image->erased);
    PutFor(nullptr, image->keys, image->rows.data());
  }

  std::uint64_t Digest() const override {
    std::uint64_t sum = 0;
    table_.ForEach(0, kHashMax, [&](Key key, const Row& row) {
      std::array<std::byte, kRowBytes> slot;
      std::memcpy(slot.data(), &key, sizeof(key));
      std::memcpy(slot.data() + sizeof(key), row.data(), sizeof(row));
      sum += RowDigest(slot);
    });
    return sum;
  }

  std::uint64_t RowCount() const override { return table_.size(); }
  std::uint64_t ImageBytes() const override { return table_.size() * kRowBytes; }
  std::uint64_t MemoryBytes() const override {
    return sizeof(*this) + table_.MemoryBytes() + erased_behind_.MemoryBytes() +
           (delta_ ? delta_->rows.MemoryBytes() + delta_->erased.MemoryBytes() : 0);
  }

 private:
  using Table = BucketTable<kWidth>;
  using Row = typename Table::Row;

  static constexpr std::size_t kRowBytes = sizeof(Key) + sizeof(Row);
  static constexpr std::size_t kUnmergedRowsMin = 4096;

  struct Found {
    std::array<typename Table::Place, kBatchRowsMax> places;
    std::size_t absent;
  };

  struct Delta {
    RowList<kWidth> rows;      // Some may since have been erased.
    std::size_t distinct = 0;  // How many of the first have no key twice, unless one write had.
    ErasedKeys erased;
  };

  // Keeps the list of a delta that is long in coming in proportion to its distinct keys.
  void EndWrite() {
    if (delta_ == nullptr) return;
    if (delta_->distinct != 0) {
      if (delta_->rows.size() < 2 * delta_->distinct + kUnmergedRowsMin) return;
      delta_->rows.Merge();
    }
    delta_->distinct = delta_->rows.size();
  }

  // Calls `visit(batch, index of its first key, found)`.
  template <typename Visit>
  void ForBatches(std::span<const Key> keys, Visit visit) const {
    Found found;
    for (std::size_t first = 0; first < keys.size(); first += kBatchRowsMax) {
      const auto batch = keys.subspan(first, std::min(kBatchRowsMax, keys.size() - first));
      const Slot* const guesses = GuessSlots(this, batch);
      found.absent = guesses == nullptr ? table_.FindBatch(batch, found.places.data())
                                        : table_.FindGuessed(batch, guesses, found.places.data());
      visit(batch, first, found);
    }
  }

  // Gives each key `row_of(its index)`. Absent keys come last, since adding one moves the others.
  template <typename RowOf>
  void Store(std::span<const Key> keys, const Found& found, RowOf row_of,
             const bool* refused = nullptr) {
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (found.places[i].bucket != nullptr) found.places[i].row() = row_of(i);
    }
    table_.Mark(std::span(found.places).first(keys.size()));
    for (std::size_t i = 0; found.absent > 0 && i < keys.size(); ++i) {
      if (found.places[i].bucket != nullptr || (refused != nullptr && refused[i])) continue;
      table_.Put(keys[i], row_of(i));
    }
  }

  void UpdateBatch(std::span<const Key> keys, const float* values, Found& found,
                   std::vector<Key>& overflowed) {
    const std::size_t count = keys.size();
    alignas(kCacheLineBytes) std::array<float, kBatchRowsMax * kWidth> memory;
    const Batch batch = updater_->View(memory.data(), count, 0, count);
    // Where each float of the first row is in the batch, and how far on that of the next row is.
    std::array<float*, kWidth> columns{memory.data()};
    std::array<std::size_t, kWidth> strides{1};
    if constexpr (kWidth > 1) {
      for (std::size_t f = 0; const Field& field : updater_->fields()) {
        for (std::size_t c = 0; c < field.width; ++c) {
          columns[field.offset + c] = batch.fields[f] + c;
          strides[field.offset + c] = field.width;
        }
        ++f;
      }
    }

    if (found.absent != 0) updater_->Start(batch);
    for (std::size_t i = 0; i < count; ++i) {
      if (found.places[i].bucket == nullptr) {
        initializer_.Fill(keys[i], 1, batch.fields[0] + i * dim_);
        continue;
      }
      const Row& row = found.places[i].row();
      for (std::size_t c = 0; c < kWidth; ++c) columns[c][i * strides[c]] = row[c];
    }
    std::array<bool, kBatchRowsMax> refused{};
    const std::size_t refusals = updater_->Update(batch, values, refused.data());
    for (std::size_t i = 0; refusals > 0 && i < count; ++i) {
      if (!refused[i]) continue;
      found.places[i].bucket = nullptr;
      overflowed.push_back(keys[i]);
    }
    const auto updated = [&](std::size_t i) {
      Row row;
      for (std::size_t c = 0; c < kWidth; ++c) row[c] = columns[c][i * strides[c]];
      return row;
    };
    Store(keys, found, updated, refused.data());
    if (delta_ != nullptr && refusals == 0) delta_->rows.Add(keys, updated);
    for (std::size_t i = 0; delta_ != nullptr && refusals > 0 && i < count; ++i) {
      if (!refused[i]) delta_->rows.Add(keys[i], updated(i));
    }
  }

  void PutFor(Delta* delta, std::span<const Key> keys, const float* rows) {
    ForBatches(keys, [&](std::span<const Key> batch, std::size_t first, Found& found) {
      const auto row_of = [from = rows + first * kWidth](std::size_t i) {
        Row row;
        std::copy_n(from + i * kWidth, kWidth, row.data());
        return row;
      };
      Store(batch, found, row_of);
      if (delta != nullptr) delta->rows.Add(batch, row_of);
    });
  }

  void EraseFor(Delta* delta, std::span<const Key> keys) {
    rows_most_ = std::max(rows_most_, table_.size());
    // The search brings the buckets into the cache; its places would not outlast an erasure.
    ForBatches(keys, [&](std::span<const Key> batch, std::size_t, Found&) {
      for (const Key key : batch) {
        if (!table_.Erase(key)) continue;
        if (delta != nullptr) delta->erased.Add(key);
        if (table_.tracks()) erased_behind_.Add(key);
      }
    });
  }

  std::unique_ptr<Updater> updater_;
  const Initializer initializer_;
  const std::size_t dim_;
  Table table_;
  std::size_t rows_most_ = 0;  // As of the last erasure.
  ErasedKeys erased_behind_;
  std::unique_ptr<Delta> delta_;  // Null while that tracker is off.
};

}  // namespace

std::unique_ptr<Rows> CreatePackedRows(const TableSpec& spec) {
  std::unique_ptr<Updater> updater = Updater::Create(spec.updater, spec.dim);
  switch (updater->width()) {
    case 1:
      return std::make_unique<PackedRows<1>>(spec, std::move(updater));
    case 2:
      return std::make_unique<PackedRows<2>>(spec, std::move(updater));
    case 3:
      return std::make_unique<PackedRows<3>>(spec, std::move(updater));
    default:
      return nullptr;
  }
}

}  // namespace cr::server
