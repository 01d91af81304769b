#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/base/bytes.h"
#include "core/map/ring.h"
#include "core/map/table_spec.h"
#include "core/wire/keys.h"
#include "server/rows/export_marks.h"
#include "server/rows/least_keys.h"

namespace cr::server {

// Who wants to know which rows changed. Each has its own record.
enum class Tracker : std::uint8_t {
  kDelta,        // The head's next delta.
  kWriteBehind,  // The next write to disk under `async`.
};
inline constexpr std::array kTrackers{Tracker::kDelta, Tracker::kWriteBehind};

// A sparse row keeps its number for as long as it is stored, and has the same on every replica.
// The number of an erased row is given out again.
using RowNumber = std::uint32_t;
inline constexpr RowNumber kNoRow = ~RowNumber{0};
inline constexpr std::size_t kHintsAhead = 64;

// Guesses of where the rows of some keys lie. They may be stale or arbitrary: Rows checks each
// number against its row's key, and looks the key up if that fails.
struct RowHints {
  // One for each key, or null. A sparse table's Pull and Update leave the true numbers there, and
  // kNoRow for the keys that are absent.
  RowNumber* numbers = nullptr;
  // These are only ever prefetched. There is one for each key and at least kHintsAhead more, which
  // belong to the next runs of the frame. May be null.
  const void* const* addresses = nullptr;
};

// One table's rows on one arc: `dim` weights a key, and the updater's state. Not thread-safe.
//
// An "image" is a self-delimiting block of erasures and of rows, weights and state, as they are
// now. Images make up deltas, copies and checkpoints, so their layout is a stored format.
//
// Callers have checked that values are finite, that there are `dim` for each key, and that the
// keys of a dense table are on this arc. A key repeated within a write is a peer's mistake: its
// row gets some finite value. So does a row whose values change during the call, as they can in
// shared memory.
class Rows {
 public:
  // `spec` is normalized. A dense table takes memory only for the pages that are written.
  static std::unique_ptr<Rows> Create(const TableSpec& spec, Ring ring, ArcId arc);
  Rows(const Rows&) = delete;
  virtual ~Rows() = default;

  bool sparse() const { return sparse_; }

  // The store that holds the rows as images show them. That is this object itself, unless the table
  // has narrow weights, which lie two to a float in a store of their own.
  Rows& stored() const { return *stored_; }
  // Turns a row of stored() into one of width() floats.
  virtual void Unpack(const float* stored_row, float* row) const;
  // Narrow weights are rounded by chance, as this number, the key and the column decide. Give each
  // update its own.
  virtual void SeedRounding(std::uint64_t /*seed*/) {}

  // Before a call that will touch only a few rows, these two fetch the object, and then what the
  // object points to on the way to any row.
  void PrefetchSelf() const;
  virtual void PrefetchLists() const {}
  // Gives addresses within the first rows that a valid image changes, as many as fit, for the
  // caller to prefetch. Returns how many it gave.
  virtual std::size_t LocateChanged(std::span<const std::byte> /*image*/,
                                    std::span<const void*> /*addresses*/) const {
    return 0;
  }

  // Takes up a changed learning rate.
  virtual void Reconfigure(const UpdaterSpec& updater) = 0;

  // Weights only. An absent key gives its initial value, and stays absent.
  virtual void Pull(Keys keys, float* out, RowHints hints) const = 0;
  void Pull(Keys keys, float* out) const { Pull(keys, out, {}); }
  // Runs the updater. Returns the keys whose rows it left as they were, or absent, because their
  // weights or state would not have stayed finite.
  virtual std::vector<Key> Update(Keys keys, const float* values, RowHints hints) = 0;
  std::vector<Key> Update(Keys keys, const float* values) { return Update(keys, values, {}); }
  // Sets weights outright. The updater starts afresh from them.
  virtual void Set(Keys keys, const float* weights) = 0;
  // Back to the initial value and state; a sparse row's number is used again.
  virtual void Erase(Keys keys) = 0;

  // Whole rows, of `width` floats: the weights, and then the state. Get says which keys are stored,
  // and, unless `rows` is null, copies their rows to their places in it.
  virtual std::size_t width() const = 0;
  virtual void Get(Keys keys, bool* stored, float* rows) const = 0;
  virtual void Put(Keys keys, const float* rows) = 0;

  // What a write to these keys would add.
  struct Growth {
    bool adds_rows = false;
    std::uint64_t bytes = 0;  // About; none for the rows that take the places of erased ones.
  };
  virtual Growth GrowthOf(Keys keys) const = 0;

  // Gives the mark to those of the keys that are stored. Images carry the marks; digests leave them
  // out, since a replica whose map is ahead may keep marks that the others have forgotten.
  virtual void Mark(Keys keys, ExportMark mark, RowHints hints) = 0;
  virtual bool HasMarks() const = 0;
  virtual void ForgetMarks() = 0;
  // Offers the key of every stored row that the filter takes.
  virtual void OfferKeys(MarkFilter filter, LeastKeys& least) const = 0;

  // Both trackers start off. Switching one off forgets what it had.
  virtual void Track(Tracker tracker, bool on) = 0;
  virtual bool HasChanges(Tracker tracker) const = 0;
  // Writes one image of what changed since the last call, each row once, in time that follows the
  // changes and not the table.
  virtual void TakeChanges(Tracker tracker, ByteWriter& out) = 0;

  // Writes one image of about `bytes_max` and moves the cursor, which starts at 0. Returns false,
  // writing nothing, once the pass is over. Writes may come between calls: a pass still holds
  // every row that none of them made or erased, and ends even while rows keep being added.
  struct Cursor {
    std::uint64_t next = 0;
    std::uint64_t end = 0;  // Set by the first call.
  };
  virtual bool NextPage(Cursor& cursor, std::size_t bytes_max, ByteWriter& out) const = 0;

  // The rows near any that TakeChanges has written or Apply has changed count as unsaved. These
  // pages hold the unsaved rows and erasures, which then count as saved.
  virtual bool NextUnsavedPage(Cursor& cursor, std::size_t bytes_max, ByteWriter& out) = 0;
  virtual void MarkAllSaved() = 0;
  // About what a pass of such pages would write.
  virtual std::uint64_t UnsavedBytes() const = 0;

  // The keys of the rows in an image that NextPage wrote.
  static std::vector<Key> KeysIn(std::span<const std::byte> image);
  // The keys whose rows a valid image would make, change or erase if it were applied now.
  virtual std::vector<Key> KeysChangedBy(std::span<const std::byte> image) const {
    return KeysIn(image);
  }
  // Whether `image`, from a peer or a disk, is exactly one image that Apply can take.
  virtual bool Valid(std::span<const std::byte> image) const = 0;
  // Erases, then overwrites blindly. Counts as a change for kWriteBehind only. A change to a sparse
  // row that is not here is passed over, since the page that brings the row will be newer.
  virtual void Apply(std::span<const std::byte> image) = 0;

  // Renumbers sparse rows from 0 in the order of their keys, so that equal contents give equal
  // numbers. It is for rows loaded from version 1, which had no numbers. Both trackers must be off.
  virtual void NumberInKeyOrder() {}

  // Equal for equal keys, numbers, weights and state, whatever the history and the layout in
  // memory.
  virtual std::uint64_t Digest() const = 0;
  // Stored rows; for a dense table, all of its keys on this arc.
  virtual std::uint64_t RowCount() const = 0;
  // About what a whole pass of pages would write.
  virtual std::uint64_t ImageBytes() const = 0;
  virtual std::uint64_t MemoryBytes() const = 0;

 protected:
  explicit Rows(bool sparse = false) : stored_(this), sparse_(sparse) {}
  explicit Rows(Rows* stored) : stored_(stored), sparse_(stored->sparse_) {}

 private:
  Rows* stored_;
  bool sparse_;
};

// One run of a frame. `rows` may be null or dense, and its keys then get kNoRow.
struct RowSearch {
  const Rows* rows;
  std::span<const Key> keys;
  // Whether the run's guesses are in `numbers` already, as those of a push that names its pull are.
  // Such a run gets only addresses.
  bool numbered;
};

// Makes the RowHints of all runs of a frame in one prefetching pipeline, whatever their arcs and
// tables. `numbers` has one entry for each key, run after run; `addresses` has kHintsAhead more.
void FindRows(std::span<const RowSearch> runs, RowNumber* numbers, const void** addresses);

}  // namespace cr::server
