#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/status.h"
#include "core/wire/keys.h"
#include "core/wire/slices.h"
#include "worker/slicing/layout.h"
#include "worker/slicing/partition.h"

// Checks a request and cuts it into slices. These functions touch nothing of the node, so that the
// work for each key happens on the caller's thread and outside the client's lock.
namespace cr::worker {

// A request on many tables has at most this many parts.
inline constexpr std::size_t kPartsMax = 1024;

struct Slice {
  Keys KeysIn() const {
    return consecutive ? Keys::Consecutive(range.first, rows) : Keys::List(keys.As<Key>());
  }
  std::size_t bytes() const { return keys.size() + values.size(); }

  ArcId arc{};
  std::uint32_t rows = 0;
  bool consecutive = false;
  // The least and the greatest key, if the keys are consecutive or are pulled from a dense table.
  KeyRange range;
  std::size_t offset = 0;  // If the keys are consecutive, the request's rows before this slice.
  Bytes keys;
  Bytes values;  // Padded, unless they are lent.
  // The slice in its request's partition. Without one, the slice is one run of the first part.
  const Partition::Cut* cut = nullptr;
};

// Rows with no key repeated, that wait for the end of their iteration.
struct HeldRows {
  Keys keys() const;
  std::span<const float> values() const;

  KeyRange range;  // From the least key to the greatest.
  std::size_t count = 0;
  Bytes key_bytes;  // Empty for a run.
  Bytes value_bytes;
};

struct WriteBatch {
  WriteKind kind = WriteKind::kUpdate;
  std::vector<Slice> slices;
  std::uint32_t width = 0;               // The floats of a row, if there is no partition.
  std::shared_ptr<Partition> partition;  // Null if the keys are consecutive.
  HeldRows held;                         // In place of slices, for an update of a sequential table.
  int priority = 0;
};

struct ReadPlan {
  std::size_t floats = 0;
  KeyRange range;  // From the least key to the greatest.
  std::vector<Slice> slices;
  std::uint32_t width = 0;  // These two as in WriteBatch.
  std::shared_ptr<Partition> partition;
  int priority = 0;
};

// One table's part in a request on many, all of whose shapes share slices.
struct RequestPart {
  const Shape* shape;
  std::span<const Key> keys;
  std::span<const float> values;  // A pull has none.
};

// Copies the keys and values, and merges repeated keys. An erase has no values.
Result<WriteBatch> CutWrite(const Shape& shape, const Layout& layout, WriteKind kind, Keys keys,
                            std::span<const float> values);
// An update of consecutive keys. It refers to `values` with no copy where it can.
Result<WriteBatch> CutLent(const Shape& shape, const Layout& layout, Keys keys,
                           const Bytes& values);
Result<WriteBatch> CutUpdates(const Layout& layout, std::span<const RequestPart> parts);
// As CutWrite, for full rows of `width` floats, as a capture gave them, which only servers can
// judge.
Result<WriteBatch> CutLoad(const Shape& shape, const Layout& layout, std::span<const Key> keys,
                           std::span<const float> rows, std::uint32_t width);
Result<ReadPlan> CutRead(const Shape& shape, const Layout& layout, Keys keys);
// The rows of the answer lie part after part.
ReadPlan CutReads(const Layout& layout, std::span<const RequestPart> parts);

// Moves the rows within `range` out of `rows`.
HeldRows TakeRange(const Shape& shape, HeldRows& rows, KeyRange range);
// Merges repeated keys in the order given and only then cuts, so no sum depends on the layout.
Result<WriteBatch> CutHeld(const Shape& shape, const Layout& layout,
                           std::span<const HeldRows> pushes);

}  // namespace cr::worker
