#include "worker/slicing/slices.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/base/copy_row.h"
#include "core/base/floats.h"
#include "worker/slicing/merge.h"
#include "worker/slicing/partition.h"

namespace cr::worker {
namespace {

template <typename T>
std::span<const T> View(const Bytes& bytes) {
  return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
}

KeyRange RangeOf(Keys keys) {
  if (keys.consecutive()) return {keys.first, keys.first + (keys.count - 1)};
  KeyRange range{kKeyMax, 0};
  for (const Key key : keys.list) range = {std::min(range.first, key), std::max(range.last, key)};
  return range;
}

Status CheckKeys(const Shape& shape, Keys keys) {
  if (keys.consecutive() && keys.count - 1 > kKeyMax - keys.first) {
    return Fail(Code::kInvalidArgument, "{} keys from {} on run past the greatest key", keys.count,
                keys.first);
  }
  if (!shape.dense()) return Ok();
  const Key greatest = RangeOf(keys).last;
  if (greatest < shape.dense_size) return Ok();
  return Fail(Code::kInvalidArgument,
              "key {} is outside the dense table '{}', whose keys are 0 to {}", greatest,
              shape.name, shape.dense_size - 1);
}

Status CheckFinite(const Shape& shape, Keys keys, std::span<const float> values) {
  const std::size_t at = FindNotFinite(values);
  if (at == values.size()) return Ok();
  return Fail(Code::kInvalidArgument,
              "a value for key {} of table '{}' is {}; values must be finite", keys[at / shape.dim],
              shape.name, std::isnan(values[at]) ? "NaN" : "infinite");
}

// The keys as a list, which `storage` holds if they were a run.
std::span<const Key> Listed(Keys keys, Array<Key>& storage) {
  if (!keys.consecutive()) return keys.list;
  storage = Array<Key>(keys.count);
  std::iota(storage.data(), storage.data() + keys.count, keys.first);
  return {storage.data(), keys.count};
}

std::size_t RowsMax(const Layout& layout, std::size_t row_bytes) {
  return std::max<std::size_t>(1, layout.slice_bytes_max / row_bytes);
}

// The slices of a partition, with no payloads yet.
std::vector<Slice> CutParts(const Layout& layout, const Partition& partition, std::size_t width) {
  const std::size_t rows_max = RowsMax(layout, sizeof(Key) + width * sizeof(float));
  std::vector<Slice> slices;
  slices.reserve(partition.parts.size() + partition.keys().size() / rows_max);
  std::size_t offset = 0;
  for (const Partition::Part& part : partition.parts) {
    for (const std::size_t end = offset + part.rows; offset < end;) {
      const std::size_t rows = std::min(end - offset, rows_max);
      slices.push_back(
          {.arc = part.arc, .rows = static_cast<std::uint32_t>(rows), .offset = offset});
      offset += rows;
    }
  }
  return slices;
}

void Gather(const float* from, std::span<const std::size_t> order, std::size_t width, float* to) {
  if (width == 1) {
    for (const std::size_t index : order) *to++ = from[index];
    return;
  }
  constexpr std::size_t kRowsAhead = 4;
  for (std::size_t i = 0; i < order.size(); ++i, to += width) {
    PrefetchRow(from + order[std::min(i + kRowsAhead, order.size() - 1)] * width, width);
    CopyRow(from + order[i] * width, width, to);
  }
}

// Lays the slices out in one buffer. Nothing if a value is not finite, which is checked here
// because it is then in the cache.
std::optional<std::vector<Slice>> CutList(const Layout& layout, const Partition& partition,
                                          std::span<const float> values, bool check = true) {
  const std::span<const Key> keys = partition.keys();
  const std::size_t width = values.size() / keys.size();
  std::vector<Slice> slices = CutParts(layout, partition, width);
  const Buffer buffer(keys.size_bytes() + values.size_bytes() + slices.size() * sizeof(float));
  std::size_t bytes = 0;
  for (Slice& slice : slices) {
    const std::size_t floats = slice.rows * width;
    slice.payload = buffer.Share(bytes, slice.rows * sizeof(Key) + Padded(floats * sizeof(float)));
    auto* const start = reinterpret_cast<Key*>(buffer.data() + bytes);
    bytes += slice.payload.size();
    std::memset(buffer.data() + bytes - kAlignment, 0, kAlignment);
    auto* const rows =
        reinterpret_cast<float*>(std::copy_n(&keys[slice.offset], slice.rows, start));
    if (width == 0) continue;
    Gather(values.data(), {partition.order() + slice.offset, slice.rows}, width, rows);
    if (check && FindNotFinite({rows, floats}) != floats) return std::nullopt;
  }
  return slices;
}

std::vector<Slice> CutFinite(const Layout& layout, const Partition& partition,
                             std::span<const float> values) {
  std::optional<std::vector<Slice>> slices = CutList(layout, partition, values);
  CR_CHECK(slices.has_value());
  return *std::move(slices);
}

// The slices of a run in a dense table, with no payloads yet.
std::vector<Slice> CutRun(const Shape& shape, const Layout& layout, Keys keys) {
  const std::size_t rows_max = RowsMax(layout, shape.dim * sizeof(float));
  std::vector<Slice> slices;
  for (std::size_t offset = 0; offset < keys.count;) {
    const Key first = keys.first + offset;
    const ArcId arc = layout.ring.ArcOfDense(first, shape.dense_size);
    const std::size_t on_arc = layout.ring.DenseKeys(arc, shape.dense_size)->last - first + 1;
    const std::size_t rows = std::min({keys.count - offset, on_arc, rows_max});
    slices.push_back(
        {arc, static_cast<std::uint32_t>(rows), true, {first, first + rows - 1}, offset});
    offset += rows;
  }
  return slices;
}

// Checks each part just before copying it, while it is in the cache.
Result<std::vector<Slice>> CutRunValues(const Shape& shape, const Layout& layout, Keys keys,
                                        std::span<const float> values) {
  std::vector<Slice> slices = CutRun(shape, layout, keys);
  const std::size_t width = values.size() / keys.count;
  if (width == 0) return slices;
  const Buffer buffer(values.size_bytes() + slices.size() * sizeof(float));
  std::size_t bytes = 0;
  for (Slice& slice : slices) {
    const std::span<const float> part = values.subspan(slice.offset * width, slice.rows * width);
    CR_RETURN_IF_ERROR(CheckFinite(shape, Keys::Consecutive(slice.range.first, slice.rows), part));
    slice.payload = buffer.Share(bytes, Padded(part.size_bytes()));
    std::memset(buffer.data() + bytes + slice.payload.size() - kAlignment, 0, kAlignment);
    std::memcpy(buffer.data() + bytes, part.data(), part.size_bytes());
    bytes += slice.payload.size();
  }
  return slices;
}

HeldRows Hold(Keys keys, std::span<const float> values) {
  if (keys.count == 0) return {};
  return {RangeOf(keys), keys.count, Bytes::Copy(std::as_bytes(keys.list)),
          Bytes::Copy(std::as_bytes(values))};
}

bool DisjointRuns(std::span<const HeldRows> pushes) {
  std::vector<std::pair<Key, Key>> ranges;
  for (const HeldRows& rows : pushes) {
    if (!rows.keys().consecutive()) return false;
    ranges.emplace_back(rows.range.first, rows.range.last);
  }
  std::sort(ranges.begin(), ranges.end());
  const auto overlap = [](const auto& a, const auto& b) { return a.second >= b.first; };
  return std::adjacent_find(ranges.begin(), ranges.end(), overlap) == ranges.end();
}

}  // namespace

Shape::Shape(const TableSpec& spec)
    : name(spec.name),
      dim(spec.dim),
      dense_size(spec.dense_size),
      last_wins(spec.updater.name == "assign"),
      sequential(spec.mode == Mode::kSequential) {}

Layout::Layout(const ClusterMap& map, std::size_t slice_bytes)
    : ring(map.ring()), slice_bytes_max(slice_bytes), places(ring.arcs()) {
  std::vector<std::pair<std::uint64_t, ArcId>> order;
  order.reserve(ring.arcs());
  for (ArcId arc{}; Raw(arc) < ring.arcs(); arc = Next(arc)) {
    std::uint64_t destination = 0;
    if (const std::vector<Member>& members = map.chain(arc).members; !members.empty()) {
      const ServerId head = members.front().server;
      destination = std::uint64_t{Raw(head)} << 32 | map.Find(head)->LaneOf(arc);
    }
    order.emplace_back(destination, arc);
  }
  std::sort(order.begin(), order.end());
  for (const auto& [destination, arc] : order) {
    places[Raw(arc)] = static_cast<std::uint16_t>(arcs.size());
    arcs.push_back(arc);
  }
}

Keys HeldRows::keys() const {
  return key_bytes.empty() ? Keys::Consecutive(range.first, count)
                           : Keys::List(View<Key>(key_bytes));
}

std::span<const float> HeldRows::values() const { return View<float>(value_bytes); }

Result<WriteBatch> CutWrite(const Shape& shape, const Layout& layout, WriteKind kind, Keys keys,
                            std::span<const float> values) {
  const std::size_t width = kind == WriteKind::kErase ? 0 : shape.dim;
  if (std::size_t floats = 0;
      __builtin_mul_overflow(keys.count, width, &floats) || floats != values.size()) {
    return Fail(Code::kInvalidArgument, "table '{}' has dim {}, so {} keys need {} values, not {}",
                shape.name, shape.dim, keys.count, floats, values.size());
  }
  WriteBatch batch{kind};
  if (keys.count == 0) return batch;
  CR_RETURN_IF_ERROR(CheckKeys(shape, keys));
  const bool held = shape.sequential && kind == WriteKind::kUpdate;
  if (keys.consecutive() && shape.dense() && !held) {
    Result<std::vector<Slice>> slices = CutRunValues(shape, layout, keys, values);
    if (!slices.ok()) return slices.status();
    batch.slices = *std::move(slices);
    return batch;
  }
  std::optional<Partition> pulled = held ? std::nullopt : Recall(shape, layout, keys.list);
  if (pulled && !pulled->MayRepeatKeys()) {
    if (std::optional<std::vector<Slice>> slices = CutList(layout, *pulled, values)) {
      batch.slices = *std::move(slices);
      return batch;
    }
  }
  CR_RETURN_IF_ERROR(CheckFinite(shape, keys, values));
  if (keys.consecutive() && held) {
    batch.held = Hold(keys, values);
    return batch;
  }
  Array<Key> storage;
  const Result<Distinct> rows = Merge(shape, kind, Listed(keys, storage), values);
  if (!rows.ok()) return rows.status();
  if (held) {
    batch.held = Hold(Keys::List(rows->keys), rows->values);
  } else {
    if (!pulled || rows->keys.size() != keys.count)
      pulled = Partition::Of(shape, layout, rows->keys);
    batch.slices = CutFinite(layout, *pulled, rows->values);
  }
  return batch;
}

Result<WriteBatch> CutLoad(const Shape& shape, const Layout& layout, std::span<const Key> keys,
                           std::span<const float> rows, std::uint32_t width) {
  if (width < shape.dim || rows.size() != keys.size() * width) {
    return Fail(Code::kInvalidArgument, "{} values are not {} whole rows of table '{}'",
                rows.size(), keys.size(), shape.name);
  }
  WriteBatch batch{WriteKind::kLoad};
  if (keys.empty()) return batch;
  CR_RETURN_IF_ERROR(CheckKeys(shape, Keys::List(keys)));
  Shape full_rows = shape;
  full_rows.dim = width;
  const Result<Distinct> distinct = Merge(full_rows, WriteKind::kSet, keys, rows);
  if (!distinct.ok()) return distinct.status();
  batch.slices = *CutList(layout, Partition::Of(shape, layout, distinct->keys), distinct->values,
                          /*check=*/false);
  for (Slice& slice : batch.slices) slice.width = width;
  return batch;
}

Result<ReadPlan> CutRead(const Shape& shape, const Layout& layout, Keys keys) {
  ReadPlan plan{keys.count};
  if (keys.count == 0) return plan;
  CR_RETURN_IF_ERROR(CheckKeys(shape, keys));
  plan.range = RangeOf(keys);
  if (keys.consecutive() && shape.dense()) {
    plan.slices = CutRun(shape, layout, keys);
    return plan;
  }
  Array<Key> storage;
  const std::span<const Key> list = Listed(keys, storage);
  Partition partition = Partition::Of(shape, layout, list);
  plan.slices = CutParts(layout, partition, shape.dim);
  for (Slice& slice : plan.slices) {
    slice.payload = partition.key_bytes.Slice(slice.offset * sizeof(Key), slice.rows * sizeof(Key));
    if (shape.dense()) slice.range = RangeOf(Keys::List(View<Key>(slice.payload)));
  }
  plan.order = partition.order_bytes;
  if (!keys.consecutive() && !shape.sequential) Remember(shape, layout, list, std::move(partition));
  return plan;
}

HeldRows TakeRange(const Shape& shape, HeldRows& rows, KeyRange range) {
  if (rows.count == 0 || range.last < rows.range.first || rows.range.last < range.first) return {};
  if (range.first <= rows.range.first && rows.range.last <= range.last) {
    return std::exchange(rows, {});
  }
  std::array<std::vector<Key>, 2> keys;
  std::array<std::vector<float>, 2> values;
  const Keys all = rows.keys();
  for (std::size_t i = 0; i < rows.count; ++i) {
    const std::size_t side = range.first <= all[i] && all[i] <= range.last ? 1 : 0;
    const std::span<const float> row = rows.values().subspan(i * shape.dim, shape.dim);
    keys[side].push_back(all[i]);
    values[side].insert(values[side].end(), row.begin(), row.end());
  }
  rows = Hold(Keys::List(keys[0]), values[0]);
  return Hold(Keys::List(keys[1]), values[1]);
}

Result<WriteBatch> CutHeld(const Shape& shape, const Layout& layout,
                           std::span<const HeldRows> pushes) {
  WriteBatch batch;
  if (pushes.empty()) return batch;
  if (shape.dense() && DisjointRuns(pushes)) {
    for (const HeldRows& rows : pushes) {
      Result<std::vector<Slice>> slices = CutRunValues(shape, layout, rows.keys(), rows.values());
      if (!slices.ok()) return slices.status();
      std::move(slices->begin(), slices->end(), std::back_inserter(batch.slices));
    }
    return batch;
  }
  if (pushes.size() == 1) {
    Array<Key> storage;
    const Partition partition = Partition::Of(shape, layout, Listed(pushes[0].keys(), storage));
    batch.slices = CutFinite(layout, partition, pushes[0].values());
    return batch;
  }
  std::vector<Key> keys;
  std::vector<float> values;
  for (const HeldRows& rows : pushes) {
    const Keys some = rows.keys();
    for (std::size_t i = 0; i < rows.count; ++i) keys.push_back(some[i]);
    values.insert(values.end(), rows.values().begin(), rows.values().end());
  }
  const Result<Distinct> rows = Merge(shape, WriteKind::kUpdate, keys, values);
  if (!rows.ok()) return rows.status();
  batch.slices = CutFinite(layout, Partition::Of(shape, layout, rows->keys), rows->values);
  return batch;
}

}  // namespace cr::worker
