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

namespace cr::server {

// Who wants to know which rows changed. Each has its own record.
enum class Tracker : std::uint8_t {
  kDelta,        // The head's next delta.
  kWriteBehind,  // The next write to disk under `async`.
};
inline constexpr std::array kTrackers{Tracker::kDelta, Tracker::kWriteBehind};

// One table's rows on one arc: `dim` weights a key, and the updater's state. Not thread-safe.
//
// An "image" is a self-delimiting block of erased keys and of rows, weights and state, as they are
// now. Images make up deltas, copies and checkpoints, so their layout is a stored format.
//
// Callers have checked that values are finite, that there are `dim` for each key, and that the
// keys of a dense table are on this arc. A key repeated within a write is a peer's mistake: its
// row gets some finite value.
class Rows {
 public:
  // `spec` is normalized. A dense table takes memory only for the pages that are written.
  static std::unique_ptr<Rows> Create(const TableSpec& spec, Ring ring, ArcId arc);
  virtual ~Rows() = default;

  // Takes up a changed learning rate.
  virtual void Reconfigure(const UpdaterSpec& updater) = 0;

  // Weights only. An absent key gives its initial value, and stays absent.
  virtual void Pull(Keys keys, float* out) const = 0;
  // Runs the updater. Returns the keys whose rows it left as they were, or absent, because their
  // weights or state would not have stayed finite.
  virtual std::vector<Key> Update(Keys keys, const float* values) = 0;
  // Sets weights outright. The updater starts afresh from them.
  virtual void Set(Keys keys, const float* weights) = 0;
  // Back to the initial value and state; a sparse row's slot is used again.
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

  // Sparse tables only. Writes the `rows_max` least stored keys of the range, ascending, as one
  // array, and then their weights as another. Returns how many. Extra memory follows `rows_max`.
  virtual std::size_t Scan(KeyRange range, std::size_t rows_max, ByteWriter& out) const = 0;

  // Both trackers start off. Switching one off forgets what it had.
  virtual void Track(Tracker tracker, bool on) = 0;
  virtual bool HasChanges(Tracker tracker) const = 0;
  // Writes one image of what changed since the last call, each row once, in time that follows the
  // changes and not the table.
  virtual void TakeChanges(Tracker tracker, ByteWriter& out) = 0;

  // Writes one image of about `bytes_max` and moves the cursor, which starts at 0. Returns false,
  // writing nothing, once the pass is over. Writes may come between calls: a pass still holds
  // every row that none of them touched, and ends even while rows keep being added.
  struct Cursor {
    std::uint64_t next = 0;
    std::uint64_t end = 0;  // Set by the first call.
  };
  virtual bool NextPage(Cursor& cursor, std::size_t bytes_max, ByteWriter& out) const = 0;

  // Those with a row in a valid image.
  static std::vector<Key> KeysIn(std::span<const std::byte> image);
  // Whether `image`, from a peer or a disk, is exactly one image that Apply can take.
  virtual bool Valid(std::span<const std::byte> image) const = 0;
  // Erases, then overwrites blindly. Counts as a change for kWriteBehind only.
  virtual void Apply(std::span<const std::byte> image) = 0;

  // Equal for equal keys, weights and state, whatever the history and the layout in memory.
  virtual std::uint64_t Digest() const = 0;
  // Stored rows; for a dense table, all of its keys on this arc.
  virtual std::uint64_t RowCount() const = 0;
  // About what a whole pass of pages would write.
  virtual std::uint64_t ImageBytes() const = 0;
  virtual std::uint64_t MemoryBytes() const = 0;
};

}  // namespace cr::server
