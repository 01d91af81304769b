#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <span>
#include <vector>

#include "server/rows/changed_rows.h"
#include "server/rows/prefetch.h"
#include "server/rows/row_index.h"
#include "server/rows/row_pages.h"
#include "server/rows/sparse_image.h"
#include "server/rows/stores.h"
#include "server/rows/unsaved_blocks.h"

namespace cr::server {

// Sparse rows of any width: pages of rows by number, under an index of their keys. The methods that
// take keys are in sparse_rows.cc, and those on trackers and images in sparse_rows_images.cc.
class alignas(kCacheLineBytes) SparseRows final : public Rows {
 public:
  // The start of the object, which every call reads.
  static constexpr std::size_t kHotBytes = 4 * kCacheLineBytes;

  SparseRows(const TableSpec& spec, Initializer initializer);
  // The store of a sparse table.
  static SparseRows& Of(const Rows& rows) { return static_cast<SparseRows&>(rows.stored()); }

  const RowPages& pages() const { return pages_; }
  const RowIndex& index() const { return index_; }

  ExportMark MarkAt(RowNumber number) const { return marks_.At(number); }

  // These three move rows to and from the disk. Locate gives kNoRow for a key that is absent, and
  // Insert takes only such a key.
  void Locate(std::span<const Key> keys, RowHints hints, RowNumber* numbers) const;
  RowNumber Insert(Key key, const float* row, ExportMark mark);
  void Remove(std::span<const RowNumber> numbers);

  void PrefetchLists() const override;
  std::size_t LocateChanged(std::span<const std::byte> bytes,
                            std::span<const void*> addresses) const override;
  void Reconfigure(const UpdaterSpec& updater) override;
  void Pull(Keys keys, float* out, RowHints hints) const override;
  std::vector<Key> Update(Keys keys, const float* values, RowHints hints) override;
  void Set(Keys keys, const float* weights) override;
  void Erase(Keys keys) override { Erase(keys.list, Writer::kHead); }
  std::size_t width() const override { return width_; }
  void Get(Keys keys, bool* stored, float* rows) const override;
  void Put(Keys keys, const float* rows) override { Put(keys.list, rows, Writer::kHead); }
  Growth GrowthOf(Keys keys) const override;
  void Mark(Keys keys, ExportMark mark, RowHints hints) override;
  bool HasMarks() const override { return marks_.any(); }
  void ForgetMarks() override { marks_ = {}; }
  void OfferKeys(MarkFilter filter, LeastKeys& least) const override;
  void NumberInKeyOrder() override;

  void Track(Tracker tracker, bool on) override;
  bool HasChanges(Tracker tracker) const override;
  void TakeChanges(Tracker tracker, ByteWriter& out) override;
  bool NextPage(Cursor& cursor, std::size_t bytes_max, ByteWriter& out) const override;
  bool NextUnsavedPage(Cursor& cursor, std::size_t bytes_max, ByteWriter& out) override;
  void MarkAllSaved() override { unsaved_.Clear(); }
  std::uint64_t UnsavedBytes() const override { return unsaved_.Rows() * pages_.entry_bytes(); }
  std::vector<Key> KeysChangedBy(std::span<const std::byte> bytes) const override;
  bool Valid(std::span<const std::byte> bytes) const override;
  void Apply(std::span<const std::byte> bytes) override;
  std::uint64_t Digest() const override;

  std::uint64_t RowCount() const override { return pages_.size(); }
  std::uint64_t ImageBytes() const override { return pages_.size() * pages_.entry_bytes(); }
  std::uint64_t MemoryBytes() const override;

 private:
  // A write by the head counts for both trackers, and one from an image for kWriteBehind alone.
  enum class Writer { kHead, kImage };

  struct Changes {
    // Sorts `rekeyed`, and joins the runs that touch.
    void MergeRekeyed();

    ChangedRows changed;
    std::vector<NumberRun> rekeyed;  // The numbers at which a row was made or erased.
  };

  // Some keys of a call, with both kinds of hint.
  struct Search {
    std::span<const Key> keys;
    std::size_t first;  // Where the keys start among those of the call.
    RowNumber* numbers;
    const void* const* addresses;
  };

  // Calls `visit(search)` for all keys in order, and makes the hints that the caller did not give.
  template <typename Visit>
  void ForSearches(std::span<const Key> keys, RowHints hints, Visit visit) const;
  // Calls `visit(index of the key, its number, its row)` for each key. The row of an absent key is
  // null. `visit` may add and remove rows.
  template <typename Visit>
  void ForRows(std::span<const Key> keys, RowHints hints, RowPrefetcher prefetcher,
               Visit visit) const;
  // Corrects a guess of the key's number, and returns its row, or null.
  float* Confirm(Key key, RowNumber& number) const;

  void UpdateGathered(const Search& search, const float* values, std::vector<Key>& overflowed);
  void FillInitial(Key key, float* row) const;
  void Put(std::span<const Key> keys, const float* rows, Writer writer);
  void Erase(std::span<const Key> keys, Writer writer);

  // Returns the row to overwrite, and notes the change. Makes one if `number` is kNoRow.
  float* Overwrite(Key key, RowNumber& number, Writer writer);
  float* Add(RowNumber number, Key key, Writer writer, std::size_t rows_expected = 0);
  void Remove(RowNumber number, Writer writer);
  // `numbers` is one number, or a span of them.
  template <typename Numbers>
  void NoteChanged(Numbers numbers, Writer writer) {
    ForTrackers(writer, [&](Changes& changes) { changes.changed.Add(numbers, pages_.end()); });
  }
  void NoteRekeyed(RowNumber number, Writer writer);

  // Calls `visit(changes)` for each tracker that is on and counts this writer's writes.
  template <typename Visit>
  void ForTrackers(Writer writer, Visit visit) {
    if (writer == Writer::kHead && tracking_[Raw(Tracker::kDelta)]) {
      visit(changes_[Raw(Tracker::kDelta)]);
    }
    if (tracking_[Raw(Tracker::kWriteBehind)]) visit(changes_[Raw(Tracker::kWriteBehind)]);
  }

  // Calls `visit(index of the number, its row)` for each number that is held, and returns whether
  // all are.
  template <typename Visit>
  bool ForNumbers(std::span<const RowNumber> numbers, Visit visit) const;
  void WriteImage(std::span<const RowNumber> changed, std::span<const RowNumber> erased,
                  std::span<const NumberRun> made, ByteWriter& out) const;
  void ApplyMade(const SparseImage& image);
  void ApplyChanged(const SparseImage& image);
  void ApplyMarks(const SparseImage& image);

  // The members that every call reads come first, so that they share few cache lines.
  std::array<bool, 2> tracking_{};  // By Tracker.
  const std::uint32_t dim_;
  std::shared_ptr<const Updater> updater_;
  const std::uint32_t width_;
  const RowPrefetcher weights_prefetcher_;
  const RowPrefetcher row_prefetcher_;
  const bool narrow_;
  RowIndex index_;
  RowPages pages_;
  std::array<Changes, 2> changes_;  // By Tracker.
  UnsavedBlocks unsaved_;
  ExportMarks marks_;
  const Initializer initializer_;
};

}  // namespace cr::server
