#include <algorithm>
#include <array>
#include <bit>
#include <utility>
#include <vector>

#include "server/rows/change_set.h"
#include "server/rows/slot_hints.h"
#include "server/rows/slot_index.h"
#include "server/rows/slots.h"
#include "server/rows/sparse_image.h"
#include "server/rows/stores.h"
#include "server/updaters/initializer.h"

namespace cr::server {
namespace {

// Sparse rows of any width, in slots under an index.
class SparseRows final : public Rows {
 public:
  explicit SparseRows(const TableSpec& spec)
      : updater_(Updater::Create(spec.updater, spec.dim)),
        initializer_(spec),
        dim_(spec.dim),
        width_(updater_->width()),
        batch_rows_(BatchRows(width_)),
        slots_(width_),
        index_(slots_) {}

  void Reconfigure(const UpdaterSpec& updater) override {
    updater_ = Updater::Create(updater, dim_);
    CR_CHECK(updater_->width() == width_);
  }

  void Pull(Keys keys, float* out, RowHints) const override {
    ForBatches(keys.list, [&](std::span<const Key> batch, std::size_t first, Found& found) {
      const std::size_t dim = dim_;
      if (found.absent <= batch.size() / 8) NoteSlots(this, batch, found.slots.data());
      float* to = out + first * dim;
      for (std::size_t i = 0; i < batch.size(); ++i, to += dim) {
        FetchAhead(found, i, batch.size(), dim);
        if (found.addresses[i] != nullptr) {
          CopyRow(Slots::RowAt(found.addresses[i]), dim, to);
        } else {
          initializer_.Fill(batch[i], 1, to);
        }
      }
    });
  }

  std::vector<Key> Update(Keys keys, const float* values, RowHints) override {
    std::vector<Key> overflowed;
    ForBatches(keys.list, [&](std::span<const Key> batch, std::size_t first, Found& found) {
      if (IsNarrow(*updater_)) {
        UpdateGathered(batch, values + first * dim_, found, overflowed);
      } else {
        UpdateInPlace(batch, values + first * dim_, found, overflowed);
      }
      NoteChanged(Tracker::kDelta, found, batch.size());
      NoteChanged(Tracker::kWriteBehind, found, batch.size());
    });
    return overflowed;
  }

  void Set(Keys keys, const float* weights) override {
    ForBatches(keys.list, [&](std::span<const Key> batch, std::size_t first, Found& found) {
      AddAbsent(batch, found);
      for (std::size_t i = 0; i < batch.size(); ++i) {
        float* row = Slots::RowAt(found.addresses[i]);
        CopyRow(weights + (first + i) * dim_, dim_, row);
        updater_->Start(updater_->View(row, 1, 0, 1));
      }
      NoteChanged(Tracker::kDelta, found, batch.size());
      NoteChanged(Tracker::kWriteBehind, found, batch.size());
    });
  }

  void Erase(Keys keys) override { EraseFor({Tracker::kDelta, Tracker::kWriteBehind}, keys.list); }

  std::size_t width() const override { return width_; }

  void Get(Keys keys, bool* stored, float* rows) const override {
    ForBatches(keys.list, [&](std::span<const Key> batch, std::size_t first, Found& found) {
      for (std::size_t i = 0; i < batch.size(); ++i) {
        stored[first + i] = found.addresses[i] != nullptr;
        if (rows == nullptr || !stored[first + i]) continue;
        CopyRow(Slots::RowAt(found.addresses[i]), width_, rows + (first + i) * width_);
      }
    });
  }

  void Put(Keys keys, const float* rows) override {
    PutFor({Tracker::kDelta, Tracker::kWriteBehind}, keys.list, rows);
  }

  Growth GrowthOf(Keys keys) const override {
    std::size_t absent = 0;
    ForBatches(keys.list, [&](auto, std::size_t, Found& found) { absent += found.absent; });
    return SparseGrowth(absent, slots_.end() - slots_.size(), width_);
  }

  std::size_t Scan(KeyRange range, std::size_t rows_max, ByteWriter& out) const override {
    rows_max = std::min(rows_max, slots_.size());
    if (rows_max == 0) return 0;
    LeastKeys least(range, rows_max);
    for (Slot slot = 0; slot < slots_.end(); ++slot) {
      if (!slots_.InUse(slot)) continue;
      least.Offer(Slots::KeyAt(slots_.At(slot)), Slots::RowAt(slots_.At(slot)));
    }
    return least.Write(dim_, out);
  }

  void Track(Tracker tracker, bool on) override {
    std::unique_ptr<Changes>& changes = changes_[Raw(tracker)];
    if (on != (changes != nullptr)) changes = on ? std::make_unique<Changes>() : nullptr;
  }

  bool HasChanges(Tracker tracker) const override {
    const Changes* changes = changes_[Raw(tracker)].get();
    return changes != nullptr && !(changes->slots.empty() && changes->erased.empty());
  }

  void TakeChanges(Tracker tracker, ByteWriter& out) override {
    Changes* changes = changes_[Raw(tracker)].get();
    if (changes == nullptr) {
      StartImage({}, 0, out);
      return;
    }
    const auto for_each_slot = [&](auto visit) {
      for (const std::uint32_t word : changes->slots.words()) {
        for (std::uint64_t bits = changes->slots.bits(word) & slots_.InUseBits(word); bits != 0;
             bits &= bits - 1) {
          visit(word * 64 + std::countr_zero(bits));
        }
      }
    };
    std::size_t count = 0;
    for_each_slot([&](Slot slot) {
      if (++count <= batch_rows_) PrefetchRow(slots_.At(slot), 2 + width_);
    });
    RowWriter writer = StartImage(changes->erased.Take(), count, out);
    for_each_slot([&](Slot slot) { writer.Put(slots_.At(slot)); });
    changes->slots.Clear();
  }

  bool NextPage(Cursor& cursor, std::size_t bytes_max, ByteWriter& out) const override {
    if (cursor.next == 0) cursor.end = slots_.end();
    const auto end = static_cast<Slot>(std::min<std::uint64_t>(cursor.end, slots_.end()));
    const auto first = static_cast<Slot>(std::min<std::uint64_t>(cursor.next, end));
    const std::size_t rows_max = std::max<std::size_t>(bytes_max / slots_.slot_bytes(), 1);
    std::size_t count = 0;
    Slot next = first;
    for (; next < end && count < rows_max; ++next) count += slots_.InUse(next) ? 1 : 0;
    cursor.next = next;
    if (count == 0) return false;
    RowWriter writer = StartImage({}, count, out);
    for (Slot slot = first; slot < next; ++slot) {
      if (slots_.InUse(slot)) writer.Put(slots_.At(slot));
    }
    return true;
  }

  bool Valid(std::span<const std::byte> bytes) const override {
    return SparseImage::Valid(bytes, width_);
  }

  void Apply(std::span<const std::byte> bytes) override {
    const std::optional<SparseImage> image = SparseImage::Parse(bytes, width_);
    CR_CHECK(image.has_value());
    EraseFor({Tracker::kWriteBehind}, image->erased);
    PutFor({Tracker::kWriteBehind}, image->keys, image->rows.data());
  }

  std::uint64_t Digest() const override {
    std::uint64_t sum = 0;
    for (Slot slot = 0; slot < slots_.end(); ++slot) {
      if (slots_.InUse(slot)) sum += RowDigest({slots_.At(slot), slots_.slot_bytes()});
    }
    return sum;
  }

  std::uint64_t RowCount() const override { return slots_.size(); }
  std::uint64_t ImageBytes() const override { return slots_.size() * slots_.slot_bytes(); }

  std::uint64_t MemoryBytes() const override {
    std::uint64_t bytes = sizeof(*this) + slots_.MemoryBytes() + index_.MemoryBytes();
    for (const std::unique_ptr<Changes>& changes : changes_) {
      if (changes == nullptr) continue;
      bytes += changes->slots.MemoryBytes() + changes->erased.MemoryBytes();
    }
    return bytes;
  }

 private:
  using Found = SlotIndex::Found;

  struct Changes {
    ChangeSet slots;
    ErasedKeys erased;
  };

  struct RowWriter {
    void Put(std::byte* slot) {
      *image.keys++ = Slots::KeyAt(slot);
      CopyRow(Slots::RowAt(slot), width, std::exchange(image.rows, image.rows + width));
    }

    SparseImageWriter image;
    std::size_t width;
  };

  RowWriter StartImage(std::span<const Key> erased, std::size_t count, ByteWriter& out) const {
    return {{erased, count, width_, out}, width_};
  }

  // For a loop over a batch's rows, whose work then overlaps the wait for those that come next.
  [[gnu::always_inline]] static void FetchAhead(const Found& found, std::size_t i,
                                                std::size_t count, std::size_t floats) {
    constexpr std::size_t kRowsAhead = 6;
    for (std::size_t next = i == 0 ? 0 : i + kRowsAhead; next <= i + kRowsAhead && next < count;
         ++next) {
      if (found.addresses[next] != nullptr)
        PrefetchRow(Slots::RowAt(found.addresses[next]), floats);
    }
  }

  // Calls `visit(batch, index of its first key, found)`.
  template <typename Visit>
  void ForBatches(std::span<const Key> keys, Visit visit) const {
    Found found;
    for (std::size_t first = 0; first < keys.size(); first += batch_rows_) {
      const auto batch = keys.subspan(first, std::min(batch_rows_, keys.size() - first));
      if (const Slot* guesses = GuessSlots(this, batch)) {
        index_.FindGuessed(batch, guesses, found);
      } else {
        index_.FindBatch(batch, found);
      }
      visit(batch, first, found);
    }
  }

  // For a key that its batch did not find, and whether it was still absent: it may be repeated.
  std::pair<Slot, bool> FindOrAdd(Key key, std::uint64_t position) {
    if (const Slot slot = index_.Find(key, position); slot != kNoSlot) return {slot, false};
    const Slot slot = slots_.Add(key);
    index_.Insert(position, slot);
    return {slot, true};
  }

  void Remove(std::uint64_t position, Slot slot) {
    index_.Remove(position, slot);
    slots_.Free(slot);
  }

  // Gives a slot to each key of the batch that has none, but for those that are `refused`.
  void AddAbsent(std::span<const Key> keys, Found& found, const bool* refused = nullptr) {
    if (found.absent == 0) return;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (found.slots[i] != kNoSlot || (refused != nullptr && refused[i])) continue;
      found.slots[i] = FindOrAdd(keys[i], found.positions[i]).first;
    }
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (found.slots[i] != kNoSlot) found.addresses[i] = slots_.At(found.slots[i]);
    }
  }

  // These two leave kNoSlot for the rows that they refuse.
  void UpdateGathered(std::span<const Key> keys, const float* values, Found& found,
                      std::vector<Key>& overflowed) {
    const std::size_t count = keys.size();
    const std::span<const Field> fields = updater_->fields();
    for (std::size_t i = 0; i < count; ++i) FetchAhead(found, i, count, width_);
    alignas(kCacheLineBytes) std::array<float, kBatchFloats> memory;
    const Batch batch = updater_->View(memory.data(), count, 0, count);
    if (found.absent != 0) updater_->Start(batch);
    for (std::size_t f = 0; f < fields.size(); ++f) {
      const Field field = fields[f];
      float* to = batch.fields[f];
      for (std::size_t i = 0; i < count; ++i, to += field.width) {
        if (found.addresses[i] != nullptr) {
          CopyRow(Slots::RowAt(found.addresses[i]) + field.offset, field.width, to);
        } else if (f == 0) {
          initializer_.Fill(keys[i], 1, to);
        }
      }
    }

    std::array<bool, kBatchRowsMax> refused{};
    const std::size_t refusals = updater_->Update(batch, values, refused.data());
    for (std::size_t i = 0; refusals > 0 && i < count; ++i) {
      if (refused[i]) overflowed.push_back(keys[i]);
    }
    AddAbsent(keys, found, refused.data());
    for (std::size_t f = 0; f < fields.size(); ++f) {
      const Field field = fields[f];
      const float* from = batch.fields[f];
      for (std::size_t i = 0; i < count; ++i, from += field.width) {
        if (refused[i]) {
          found.slots[i] = kNoSlot;
        } else {
          CopyRow(from, field.width, Slots::RowAt(found.addresses[i]) + field.offset);
        }
      }
    }
  }

  void UpdateInPlace(std::span<const Key> keys, const float* values, Found& found,
                     std::vector<Key>& overflowed) {
    for (std::size_t i = 0; i < keys.size(); ++i) {
      FetchAhead(found, i, keys.size(), width_);
      Slot& slot = found.slots[i];
      bool added = false;
      if (slot == kNoSlot) std::tie(slot, added) = FindOrAdd(keys[i], found.positions[i]);
      const Batch row = updater_->View(Slots::RowAt(slots_.At(slot)), 1, 0, 1);
      if (added) {
        initializer_.Fill(keys[i], 1, row.fields[0]);
        updater_->Start(row);
      }
      bool refused = false;
      if (updater_->Update(row, values + i * dim_, &refused) == 0) continue;
      overflowed.push_back(keys[i]);
      if (added) Remove(found.positions[i], slot);
      slot = kNoSlot;
    }
  }

  void NoteChanged(Tracker tracker, const Found& found, std::size_t count) {
    Changes* changes = changes_[Raw(tracker)].get();
    if (changes == nullptr) return;
    changes->slots.Cover(slots_.end());
    changes->slots.Add({found.slots.data(), count}, kNoSlot);
  }

  void PutFor(std::initializer_list<Tracker> trackers, std::span<const Key> keys,
              const float* rows) {
    ForBatches(keys, [&](std::span<const Key> batch, std::size_t first, Found& found) {
      AddAbsent(batch, found);
      const float* from = rows + first * width_;
      for (std::size_t i = 0; i < batch.size(); ++i, from += width_) {
        FetchAhead(found, i, batch.size(), width_);
        CopyRow(from, width_, Slots::RowAt(found.addresses[i]));
      }
      for (const Tracker tracker : trackers) NoteChanged(tracker, found, batch.size());
    });
  }

  void EraseFor(std::initializer_list<Tracker> trackers, std::span<const Key> keys) {
    ForBatches(keys, [&](std::span<const Key> batch, std::size_t, Found& found) {
      for (std::size_t i = 0; i < batch.size(); ++i) {
        // A repeated key finds its slot already free.
        if (found.slots[i] == kNoSlot || !slots_.InUse(found.slots[i])) continue;
        Remove(found.positions[i], found.slots[i]);
        for (const Tracker tracker : trackers) {
          if (const auto& changes = changes_[Raw(tracker)]) changes->erased.Add(batch[i]);
        }
      }
    });
  }

  std::unique_ptr<Updater> updater_;
  const Initializer initializer_;
  const std::size_t dim_;
  const std::size_t width_;
  const std::size_t batch_rows_;
  Slots slots_;
  SlotIndex index_;
  std::array<std::unique_ptr<Changes>, 2> changes_;  // By Tracker; null while it is off.
};

}  // namespace

std::unique_ptr<Rows> CreateSparseRows(const TableSpec& spec) {
  return std::make_unique<SparseRows>(spec);
}

}  // namespace cr::server
