#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "core/filters/narrow.h"
#include "server/rows/stores.h"
#include "server/updaters/rounding.h"

namespace cr::server {
namespace {

// A packed row has its weights two to a float, padded with a zero, and then the updater's state as
// it is. Two finite halves make a finite float, so a store of floats can hold packed rows.
struct Packing {
  std::size_t weight_floats() const { return (dim + 1) / 2; }
  std::size_t packed_width() const { return weight_floats() + width - dim; }

  // Rounds the weights in `row` to the nearest. A client can change a value in shared memory after
  // it was checked, so any value must give a finite weight.
  void Pack(float* row, float* packed) const {
    packed[weight_floats() - 1] = 0;
    auto* const bytes = reinterpret_cast<std::byte*>(packed);
    if (!Narrow(dtype, {row, dim}, bytes)) {
      const float largest = WeightMax(dtype);
      for (float& weight : std::span(row, dim)) weight = std::clamp(weight, -largest, largest);
      CR_CHECK(Narrow(dtype, {row, dim}, bytes));
    }
    std::copy(row + dim, row + width, packed + weight_floats());
  }
  void UnpackWeights(const float* packed, float* weights) const {
    Widen(dtype, reinterpret_cast<const std::byte*>(packed), {weights, dim});
  }
  void Unpack(const float* packed, float* row) const {
    UnpackWeights(packed, row);
    std::copy_n(packed + weight_floats(), width - dim, row + dim);
  }

  Precision dtype;
  std::size_t dim;
  std::size_t width;
};

// A table with float16 or bfloat16 weights: a store of packed rows, which this class unpacks,
// updates in float32, rounds and packs again.
class NarrowRows final : public Rows {
 public:
  NarrowRows(const TableSpec& spec, std::shared_ptr<const Updater> updater, Packing packing,
             std::unique_ptr<Rows> packed)
      : Rows(packed.get()),
        packed_(std::move(packed)),
        updater_(std::move(updater)),
        packing_(packing),
        by_chance_(spec.updater.name != "assign") {}

  void Unpack(const float* stored_row, float* row) const override {
    packing_.Unpack(stored_row, row);
  }
  std::vector<Key> KeysChangedBy(std::span<const std::byte> image) const override {
    return packed_->KeysChangedBy(image);
  }
  void SeedRounding(std::uint64_t seed) override { seed_ = seed; }
  void Reconfigure(const UpdaterSpec& updater) override {
    updater_ = Updater::Shared(updater, packing_.dim, packing_.dtype);
    CR_CHECK(updater_->width() == width());
  }
  std::size_t width() const override { return packing_.width; }

  void Pull(Keys keys, float* out, RowHints hints) const override {
    ForChunks(keys, hints, [&](const Chunk& chunk) {
      packed_->Pull(chunk.keys, chunk.packed, chunk.hints);
      for (std::size_t i = 0; i < chunk.keys.count; ++i) {
        packing_.UnpackWeights(chunk.At(i), out + (chunk.first + i) * packing_.dim);
      }
    });
  }

  std::vector<Key> Update(Keys keys, const float* values, RowHints hints) override {
    std::vector<Key> overflowed;
    ForChunks(keys, hints, [&](const Chunk& chunk) {
      packed_->Pull(chunk.keys, chunk.packed, chunk.hints);
      std::size_t unwritten = 0;
      const auto write_until = [&](std::size_t end) {
        if (end == unwritten) return;
        packed_->Update(Part(chunk.keys, unwritten, end - unwritten), chunk.At(unwritten),
                        Skip(chunk.hints, unwritten));
      };
      for (std::size_t i = 0; i < chunk.keys.count; ++i) {
        packing_.Unpack(chunk.At(i), chunk.row);
        if (UpdateRow(chunk.keys[i], chunk.row, values + (chunk.first + i) * packing_.dim)) {
          packing_.Pack(chunk.row, chunk.At(i));
          continue;
        }
        overflowed.push_back(chunk.keys[i]);
        write_until(i);
        unwritten = i + 1;
      }
      write_until(chunk.keys.count);
    });
    return overflowed;
  }

  void Set(Keys keys, const float* weights) override {
    Overwrite(keys, [&](std::size_t i, float* row) {
      CopyFinite(weights + i * packing_.dim, packing_.dim, row);
      updater_->Start(updater_->View(row, 1, 0, 1));
    });
  }
  void Put(Keys keys, const float* rows) override {
    Overwrite(keys,
              [&](std::size_t i, float* row) { CopyFinite(rows + i * width(), width(), row); });
  }
  void Get(Keys keys, bool* stored, float* rows) const override {
    if (rows == nullptr) return packed_->Get(keys, stored, nullptr);
    ForChunks(keys, {}, [&](const Chunk& chunk) {
      packed_->Get(chunk.keys, stored + chunk.first, chunk.packed);
      for (std::size_t i = 0; i < chunk.keys.count; ++i) {
        const std::size_t at = chunk.first + i;
        if (stored[at]) packing_.Unpack(chunk.At(i), rows + at * width());
      }
    });
  }

  // Nothing below depends on what a row's floats mean.
  void Erase(Keys keys) override { packed_->Erase(keys); }
  Growth GrowthOf(Keys keys) const override { return packed_->GrowthOf(keys); }
  void Mark(Keys keys, ExportMark mark, RowHints hints) override {
    packed_->Mark(keys, mark, hints);
  }
  bool HasMarks() const override { return packed_->HasMarks(); }
  void ForgetMarks() override { packed_->ForgetMarks(); }
  void OfferKeys(MarkFilter filter, LeastKeys& least) const override {
    packed_->OfferKeys(filter, least);
  }
  void Track(Tracker tracker, bool on) override { packed_->Track(tracker, on); }
  bool HasChanges(Tracker tracker) const override { return packed_->HasChanges(tracker); }
  void TakeChanges(Tracker tracker, ByteWriter& out) override {
    packed_->TakeChanges(tracker, out);
  }
  bool NextPage(Cursor& cursor, std::size_t bytes_max, ByteWriter& out) const override {
    return packed_->NextPage(cursor, bytes_max, out);
  }
  bool NextUnsavedPage(Cursor& cursor, std::size_t bytes_max, ByteWriter& out) override {
    return packed_->NextUnsavedPage(cursor, bytes_max, out);
  }
  void MarkAllSaved() override { packed_->MarkAllSaved(); }
  std::uint64_t UnsavedBytes() const override { return packed_->UnsavedBytes(); }
  bool Valid(std::span<const std::byte> image) const override { return packed_->Valid(image); }
  void Apply(std::span<const std::byte> image) override { packed_->Apply(image); }
  std::uint64_t Digest() const override { return packed_->Digest(); }
  std::uint64_t RowCount() const override { return packed_->RowCount(); }
  std::uint64_t ImageBytes() const override { return packed_->ImageBytes(); }
  std::uint64_t MemoryBytes() const override { return sizeof(*this) + packed_->MemoryBytes(); }

 private:
  // Some keys of a call, with memory for their packed rows and for one unpacked row.
  struct Chunk {
    float* At(std::size_t i) const { return packed + i * packed_width; }

    Keys keys;
    std::size_t first;  // Where the keys start among those of the call.
    RowHints hints;
    float* packed;
    std::size_t packed_width;
    float* row;
  };

  static Keys Part(Keys keys, std::size_t first, std::size_t count) {
    return keys.consecutive() ? Keys::Consecutive(keys.first + first, count)
                              : Keys::List(keys.list.subspan(first, count));
  }
  static RowHints Skip(RowHints hints, std::size_t keys) {
    return {hints.numbers == nullptr ? nullptr : hints.numbers + keys,
            hints.addresses == nullptr ? nullptr : hints.addresses + keys};
  }

  template <typename Visit>
  void ForChunks(Keys keys, RowHints hints, Visit visit) const {
    const std::size_t packed_width = packing_.packed_width();
    const std::size_t rows_max = BatchRows(packed_width);
    thread_local std::vector<float> scratch;
    scratch.resize(std::max(scratch.size(), width() + rows_max * packed_width));
    for (std::size_t first = 0; first < keys.count; first += rows_max) {
      visit(Chunk{Part(keys, first, std::min(rows_max, keys.count - first)), first,
                  Skip(hints, first), scratch.data() + width(), packed_width, scratch.data()});
    }
  }

  // `fill(index of the key, row)` gives each unpacked row.
  template <typename Fill>
  void Overwrite(Keys keys, Fill fill) {
    ForChunks(keys, {}, [&](const Chunk& chunk) {
      for (std::size_t i = 0; i < chunk.keys.count; ++i) {
        fill(chunk.first + i, chunk.row);
        packing_.Pack(chunk.row, chunk.At(i));
      }
      packed_->Set(chunk.keys, chunk.packed);
    });
  }

  // Returns false if the row would not stay finite.
  bool UpdateRow(Key key, float* row, const float* values) const {
    if (!updater_->UpdateRow(row, values)) return false;
    const std::span weights(row, packing_.dim);
    if (by_chance_) return RoundByChance(packing_.dtype, seed_, key, weights);
    const float largest = WeightMax(packing_.dtype);
    return std::ranges::all_of(weights, [&](float weight) { return std::abs(weight) <= largest; });
  }

  const std::unique_ptr<Rows> packed_;
  std::shared_ptr<const Updater> updater_;
  const Packing packing_;
  const bool by_chance_;  // An assigned value does not add up, so it is rounded to the nearest.
  std::uint64_t seed_ = 0;
};

}  // namespace

std::unique_ptr<Rows> CreateNarrowRows(const TableSpec& spec, std::optional<KeyRange> keys) {
  const std::shared_ptr<const Updater> updater =
      Updater::Shared(spec.updater, spec.dim, spec.dtype);
  const Packing packing{spec.dtype, spec.dim, updater->width()};
  const TableSpec store{.dim = static_cast<std::uint32_t>(packing.packed_width()),
                        .updater = {"assign"}};
  Initializer initializer(store.dim,
                          [weights = Initializer(spec), updater, packing](Key key, float* packed) {
                            thread_local std::vector<float> row;
                            row.resize(packing.width);
                            weights.Fill(key, 1, row.data());
                            updater->Start(updater->View(row.data(), 1, 0, 1));
                            packing.Pack(row.data(), packed);
                          });
  return std::make_unique<NarrowRows>(spec, updater, packing,
                                      spec.dense()
                                          ? CreateDenseRows(store, keys, std::move(initializer))
                                          : CreateSparseRows(store, std::move(initializer)));
}

}  // namespace cr::server
