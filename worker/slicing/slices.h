#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/status.h"
#include "core/map/cluster_map.h"
#include "core/map/ring.h"
#include "core/wire/keys.h"

// Checks a request and cuts it into slices. These are pure functions, so that the work for each key
// happens on the caller's thread and under no lock.
namespace cr::worker {

// Those of a table's fixed settings that cutting depends on.
struct Shape {
  explicit Shape(const TableSpec& spec);

  bool dense() const { return dense_size != 0; }

  std::string name;
  std::uint32_t dim;
  std::uint64_t dense_size;
  bool last_wins;  // Among the pushed values of a repeated key. Otherwise they are summed.
  bool sequential;
};

// Arcs with the same destination are neighbours here, so that their slices leave as one piece of
// memory. A layout from an older map is as correct, only slower.
struct Layout {
  Layout(const ClusterMap& map, std::size_t slice_bytes);

  Ring ring;
  std::size_t slice_bytes_max;
  std::vector<ArcId> arcs;
  std::vector<std::uint16_t> places;  // Of each arc in `arcs`.
};

struct Slice {
  ArcId arc{};
  std::uint32_t rows = 0;
  bool run = false;
  KeyRange range;          // Of a run, and of a pull from a dense table: its least to greatest key.
  std::size_t offset = 0;  // How many rows of the request lie in the slices before it.
  Bytes payload;           // As data.proto lays it out.
  std::uint32_t width = 0;  // Of a load's rows.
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

// As on the wire.
enum class WriteKind : std::uint8_t { kUpdate = 0, kSet = 1, kErase = 2, kLoad = 3 };

struct WriteBatch {
  WriteKind kind = WriteKind::kUpdate;
  std::vector<Slice> slices;
  HeldRows held;  // In place of slices, for an update of a sequential table.
};

struct ReadPlan {
  std::size_t rows = 0;
  KeyRange range;  // From the least key to the greatest.
  std::vector<Slice> slices;
  // For each row of the slices, its index in the request, as a size_t. Empty for a run.
  Bytes order;
};

// Copies the keys and values, and merges repeated keys. An erase has no values.
Result<WriteBatch> CutWrite(const Shape& shape, const Layout& layout, WriteKind kind, Keys keys,
                            std::span<const float> values);
// The same for full rows of `width` floats, as a capture gave them, which only servers can judge.
Result<WriteBatch> CutLoad(const Shape& shape, const Layout& layout, std::span<const Key> keys,
                           std::span<const float> rows, std::uint32_t width);
Result<ReadPlan> CutRead(const Shape& shape, const Layout& layout, Keys keys);

// Moves the rows within `range` out of `rows`.
HeldRows TakeRange(const Shape& shape, HeldRows& rows, KeyRange range);
// Merges repeated keys in the order given and only then cuts, so no sum depends on the layout.
Result<WriteBatch> CutHeld(const Shape& shape, const Layout& layout,
                           std::span<const HeldRows> pushes);

}  // namespace cr::worker
