#include "worker/slicing/slices.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/base/copy_row.h"
#include "core/base/floats.h"
#include "core/map/weights.h"
#include "worker/slicing/merge.h"
#include "worker/slicing/recent_pulls.h"

namespace cr::worker {
namespace {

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

Status CheckSetWeights(const Shape& shape, Keys keys, std::span<const float> values) {
  for (std::size_t row = 0; shape.dtype != Precision::kFp32 && row < keys.count; ++row) {
    CR_RETURN_IF_ERROR(CheckWeightsFit(shape.name, shape.dtype, keys[row],
                                       values.subspan(row * shape.dim, shape.dim)));
  }
  return Ok();
}

// The keys as a list, which `storage` holds if they were a run.
std::span<const Key> Listed(Keys keys, Array<Key>& storage) {
  if (!keys.consecutive()) return keys.list;
  storage = Array<Key>(keys.count);
  std::iota(storage.data(), storage.data() + keys.count, keys.first);
  return {storage.data(), keys.count};
}

Status CheckValueCount(const Shape& shape, std::size_t width, std::size_t keys,
                       std::size_t values) {
  std::size_t floats = 0;
  if (!__builtin_mul_overflow(keys, width, &floats) && floats == values) return Ok();
  return Fail(Code::kInvalidArgument, "table '{}' has dim {}, so {} keys need {} values, not {}",
              shape.name, shape.dim, keys, floats, values);
}

std::vector<KeyList> ListsOf(std::span<const RequestPart> parts, bool with_values) {
  std::vector<KeyList> lists;
  lists.reserve(parts.size());
  for (const RequestPart& part : parts) {
    lists.push_back({part.shape, part.keys, with_values ? part.shape->dim : 0});
  }
  return lists;
}

// The slices of a partition, with keys and no values.
std::vector<Slice> SlicesOf(const Partition& partition) {
  std::vector<Slice> slices;
  slices.reserve(partition.cuts.size());
  for (const Partition::Cut& cut : partition.cuts) {
    slices.push_back(
        {.arc = cut.arc,
         .rows = cut.rows,
         .keys = partition.key_bytes.Slice(cut.first_row * sizeof(Key), cut.rows * sizeof(Key)),
         .cut = &cut});
  }
  return slices;
}

// `from` has the rows of one part, the first of which has the index `first_row`.
void Gather(const float* from, std::size_t first_row, std::span<const std::size_t> order,
            std::size_t width, float* to) {
  if (width == 1) {
    for (const std::size_t index : order) *to++ = from[index - first_row];
    return;
  }
  constexpr std::size_t kRowsAhead = 4;
  for (std::size_t i = 0; i < order.size(); ++i, to += width) {
    if (i + kRowsAhead < order.size()) {
      PrefetchRow(from + (order[i + kRowsAhead] - first_row) * width, width);
    }
    CopyRow(from + (order[i] - first_row) * width, width, to);
  }
}

// Lays the values of all slices out in one buffer. With `check`, returns false if a value is not
// finite, which is checked here because the values are then in the cache.
bool FillBatch(std::shared_ptr<Partition> partition, std::span<const RequestPart> parts, bool check,
               WriteBatch& batch) {
  batch.slices = SlicesOf(*partition);
  batch.partition = std::move(partition);
  std::size_t bytes = 0;
  for (const Slice& slice : batch.slices) bytes += Padded(slice.cut->floats * sizeof(float));
  if (bytes == 0) return true;
  const Buffer buffer(bytes);
  const std::size_t* order = batch.partition->order();
  bytes = 0;
  for (Slice& slice : batch.slices) {
    auto* const start = reinterpret_cast<float*>(buffer.data() + bytes);
    slice.values = buffer.Share(bytes, Padded(slice.cut->floats * sizeof(float)));
    bytes += slice.values.size();
    float* to = start;
    for (const Run& run : batch.partition->RunsOf(*slice.cut)) {
      const Partition::Part& part = batch.partition->parts[run.part];
      Gather(parts[run.part].values.data(), part.first_row, {order, run.rows}, part.width, to);
      order += run.rows;
      to += std::size_t{run.rows} * part.width;
    }
    if (slice.cut->floats % 2 != 0) *to = 0;
    if (check && FindNotFinite({start, to}) != slice.cut->floats) return false;
  }
  return true;
}

// The keys of each part are distinct, and its values are finite or need not be.
WriteBatch CutDistinct(const Layout& layout, WriteKind kind, std::span<const RequestPart> parts) {
  WriteBatch batch{kind};
  FillBatch(Partition::Of(layout, ListsOf(parts, kind != WriteKind::kErase)), parts,
            /*check=*/false, batch);
  return batch;
}

WriteBatch CutDistinct(const Layout& layout, WriteKind kind, const RequestPart& part) {
  return CutDistinct(layout, kind, {&part, 1});
}

// Some part has a key. Repeated keys and bad values are rare, so the first try assumes neither.
Result<WriteBatch> CutLists(const Layout& layout, WriteKind kind,
                            std::span<const RequestPart> parts) {
  const std::vector<KeyList> lists = ListsOf(parts, kind != WriteKind::kErase);
  std::shared_ptr<Partition> partition = layout.recent_pulls->Take(lists);
  if (partition == nullptr) partition = Partition::Of(layout, lists);
  WriteBatch batch{kind};
  if (!partition->MayRepeatKeys() && FillBatch(partition, parts, /*check=*/true, batch)) {
    return batch;
  }
  std::vector<Distinct> merged;
  std::vector<RequestPart> distinct(parts.begin(), parts.end());
  bool repeats = false;
  for (RequestPart& part : distinct) {
    if (part.keys.empty()) continue;
    CR_RETURN_IF_ERROR(CheckFinite(*part.shape, Keys::List(part.keys), part.values));
    Result<Distinct> rows = Merge(*part.shape, kind, part.keys, part.values);
    if (!rows.ok()) return rows.status();
    repeats = repeats || rows->keys.size() != part.keys.size();
    part = {part.shape, rows->keys, rows->values};
    merged.push_back(*std::move(rows));
  }
  if (repeats) return CutDistinct(layout, kind, distinct);
  FillBatch(std::move(partition), parts, /*check=*/false, batch);
  return batch;
}

// The slices of consecutive keys of a dense table, with no values yet.
std::vector<Slice> CutRange(const Shape& shape, const Layout& layout, Keys keys) {
  const std::size_t rows_max =
      std::max<std::size_t>(1, layout.slice_bytes_max / (shape.dim * sizeof(float)));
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

// Adds to `batch`. Each slice's values are checked just before they are copied, while they are in
// the cache.
Status CutRangeValues(const Shape& shape, const Layout& layout, Keys keys,
                      std::span<const float> values, WriteBatch& batch) {
  std::vector<Slice> slices = CutRange(shape, layout, keys);
  const std::size_t width = values.size() / keys.count;
  const Buffer buffer(width == 0 ? 0 : values.size_bytes() + slices.size() * sizeof(float));
  batch.width = shape.dim;
  std::size_t bytes = 0;
  for (Slice& slice : slices) {
    if (width > 0) {
      const std::span<const float> part = values.subspan(slice.offset * width, slice.rows * width);
      CR_RETURN_IF_ERROR(CheckFinite(shape, slice.KeysIn(), part));
      slice.values = buffer.Share(bytes, Padded(part.size_bytes()));
      std::memset(buffer.data() + bytes + slice.values.size() - kAlignment, 0, kAlignment);
      std::memcpy(buffer.data() + bytes, part.data(), part.size_bytes());
      bytes += slice.values.size();
    }
    batch.slices.push_back(std::move(slice));
  }
  return Ok();
}

ReadPlan PlanLists(const Layout& layout, std::span<const RequestPart> parts, bool remember) {
  ReadPlan plan{.range = {kKeyMax, 0}};
  for (const RequestPart& part : parts) {
    if (part.keys.empty()) continue;
    const KeyRange range = RangeOf(Keys::List(part.keys));
    plan.range = {std::min(plan.range.first, range.first), std::max(plan.range.last, range.last)};
    plan.floats += part.keys.size() * part.shape->dim;
  }
  if (plan.floats == 0) return {};
  const std::vector<KeyList> lists = ListsOf(parts, /*with_values=*/true);
  plan.partition = Partition::Of(layout, lists);
  plan.slices = SlicesOf(*plan.partition);
  if (remember) layout.recent_pulls->Add(lists, plan.partition);
  return plan;
}

HeldRows Hold(Keys keys, std::span<const float> values) {
  if (keys.count == 0) return {};
  return {RangeOf(keys), keys.count, Bytes::Copy(std::as_bytes(keys.list)),
          Bytes::Copy(std::as_bytes(values))};
}

bool DisjointRanges(std::span<const HeldRows> pushes) {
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

Keys HeldRows::keys() const {
  return key_bytes.empty() ? Keys::Consecutive(range.first, count)
                           : Keys::List(key_bytes.As<Key>());
}

std::span<const float> HeldRows::values() const { return value_bytes.As<float>(); }

Result<WriteBatch> CutWrite(const Shape& shape, const Layout& layout, WriteKind kind, Keys keys,
                            std::span<const float> values) {
  const std::size_t width = kind == WriteKind::kErase ? 0 : shape.dim;
  CR_RETURN_IF_ERROR(CheckValueCount(shape, width, keys.count, values.size()));
  WriteBatch batch{kind};
  if (keys.count == 0) return batch;
  CR_RETURN_IF_ERROR(CheckKeys(shape, keys));
  if (kind == WriteKind::kSet) CR_RETURN_IF_ERROR(CheckSetWeights(shape, keys, values));
  if (shape.sequential && kind == WriteKind::kUpdate) {
    CR_RETURN_IF_ERROR(CheckFinite(shape, keys, values));
    const Result<Distinct> rows =
        keys.consecutive() ? Distinct{{}, values} : Merge(shape, kind, keys.list, values);
    if (!rows.ok()) return rows.status();
    batch.held = Hold(keys.consecutive() ? keys : Keys::List(rows->keys), rows->values);
    return batch;
  }
  if (keys.consecutive() && shape.dense()) {
    CR_RETURN_IF_ERROR(CutRangeValues(shape, layout, keys, values, batch));
    return batch;
  }
  Array<Key> storage;
  const RequestPart part{&shape, Listed(keys, storage), values};
  return CutLists(layout, kind, {&part, 1});
}

Result<WriteBatch> CutLent(const Shape& shape, const Layout& layout, Keys keys,
                           const Bytes& values) {
  if (!shape.dense() || shape.sequential || shape.filtered || keys.count == 0) {
    return CutWrite(shape, layout, WriteKind::kUpdate, keys, values.As<float>());
  }
  CR_RETURN_IF_ERROR(CheckValueCount(shape, shape.dim, keys.count, values.As<float>().size()));
  CR_RETURN_IF_ERROR(CheckKeys(shape, keys));
  CR_RETURN_IF_ERROR(CheckFinite(shape, keys, values.As<float>()));
  WriteBatch batch{WriteKind::kUpdate, CutRange(shape, layout, keys), shape.dim};
  const std::size_t row_bytes = shape.dim * sizeof(float);
  for (Slice& slice : batch.slices) {
    slice.values = values.Slice(slice.offset * row_bytes, slice.rows * row_bytes);
  }
  return batch;
}

Result<WriteBatch> CutUpdates(const Layout& layout, std::span<const RequestPart> parts) {
  std::size_t keys = 0;
  for (const RequestPart& part : parts) {
    CR_RETURN_IF_ERROR(
        CheckValueCount(*part.shape, part.shape->dim, part.keys.size(), part.values.size()));
    keys += part.keys.size();
  }
  return keys == 0 ? WriteBatch{} : CutLists(layout, WriteKind::kUpdate, parts);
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
  return CutDistinct(layout, WriteKind::kLoad, {&full_rows, distinct->keys, distinct->values});
}

Result<ReadPlan> CutRead(const Shape& shape, const Layout& layout, Keys keys) {
  if (keys.count == 0) return ReadPlan{};
  CR_RETURN_IF_ERROR(CheckKeys(shape, keys));
  if (keys.consecutive() && shape.dense()) {
    return ReadPlan{keys.count * shape.dim, RangeOf(keys), CutRange(shape, layout, keys),
                    shape.dim};
  }
  Array<Key> storage;
  const RequestPart part{&shape, Listed(keys, storage)};
  ReadPlan plan = PlanLists(layout, {&part, 1}, /*remember=*/!shape.sequential);
  if (!shape.dense()) return plan;
  for (Slice& slice : plan.slices) slice.range = RangeOf(slice.KeysIn());
  return plan;
}

ReadPlan CutReads(const Layout& layout, std::span<const RequestPart> parts) {
  return PlanLists(layout, parts, /*remember=*/true);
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
  if (shape.dense() && DisjointRanges(pushes)) {
    for (const HeldRows& rows : pushes) {
      CR_RETURN_IF_ERROR(CutRangeValues(shape, layout, rows.keys(), rows.values(), batch));
    }
    return batch;
  }
  if (pushes.size() == 1) {
    Array<Key> storage;
    return CutDistinct(layout, WriteKind::kUpdate,
                       {&shape, Listed(pushes[0].keys(), storage), pushes[0].values()});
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
  return CutDistinct(layout, WriteKind::kUpdate, {&shape, rows->keys, rows->values});
}

}  // namespace cr::worker
