#include "server/head/write_admission.h"

#include "server/head/retention.h"

namespace cr::server {
namespace {

constexpr std::uint64_t kIndexBytesMax = 32;
constexpr std::uint64_t kStampBytes = 32;
// Looking keys up costs as much as writing them, and is left out while this many such writes fit.
constexpr std::uint64_t kWritesThatFit = 4096;
// An arc's share of a default sketch: a full server that becomes a head must still fill the places
// of erased rows.
constexpr std::uint64_t kBytesAlwaysThere = 256 * kKiB;
// While less than this travels, a full chain takes one more write of any size, out of the room that
// its servers keep for passing things.
constexpr std::uint64_t kTransitBytesMin = kMiB;
// A member has a travelling delta in a buffer of up to twice its size, and twice more in RocksDB.
constexpr std::uint64_t kTransitCopies = 4;
// After this a delta is stuck, not travelling, and must not hold up the lane's other arcs.
constexpr Duration kTransitTimeMax = std::chrono::seconds(5);

std::uint64_t DeltaBytes(std::size_t rows, const Shard& shard) {
  return rows * (sizeof(Key) + shard.rows->width() * sizeof(float));
}

}  // namespace

Budget::~Budget() {
  for (const auto& [index, bytes] : unconfirmed_) room_.unconfirmed -= bytes;
  while (!transit_.empty()) EndTransit();
}

Rows::Growth Budget::GrowthOf(Keys keys, const TableSpec& spec, const Shard& shard) const {
  if (Free() == replication::kNoLimit || keys.count == 0) return {};
  const std::uint64_t stamp_bytes = Retention::Applies(spec) ? keys.count * kStampBytes : 0;
  const std::uint64_t most =
      keys.count * (kIndexBytesMax + shard.rows->width() * sizeof(float)) + stamp_bytes;
  if (!spec.dense() && std::cmp_less(most * kWritesThatFit, Free())) return {true, most};
  Rows::Growth growth = shard.rows->GrowthOf(keys);
  if (growth.bytes > 0) growth.bytes += stamp_bytes;
  return growth;
}

bool Budget::MustWait(const Rows::Growth& growth) const {
  return std::cmp_less_equal(growth.bytes, Free()) && growth.bytes > 0 && room_.unconfirmed > 0 &&
         std::cmp_greater(growth.bytes + room_.unconfirmed, replica_.free_behind());
}

bool Budget::Congested(std::size_t rows, const Shard& shard) const {
  if (Free() == replication::kNoLimit) return false;
  if (stuck_.bytes == 0 && room_.in_transit < kTransitBytesMin) return false;
  const std::uint64_t transit = room_.in_transit + stuck_.bytes + DeltaBytes(rows, shard);
  return std::cmp_greater(kTransitCopies * transit + room_.unconfirmed, Free() / room_.sharers);
}

void Budget::NoteWritten(std::size_t rows, const Shard& shard) {
  if (rows == 0 || Free() == replication::kNoLimit) return;
  const DeltaIndex index = Next(replica_.position().index);
  if (transit_.empty() || transit_.back().index != index) transit_.push_back({index});
  transit_.back().bytes += DeltaBytes(rows, shard);
  room_.in_transit += DeltaBytes(rows, shard);
}

void Budget::EndTransit() {
  room_.in_transit -= transit_.front().bytes;
  transit_.pop_front();
}

void Budget::OnTick(Duration elapsed) {
  for (Transit& transit : transit_) transit.age += elapsed;
  while (!transit_.empty() && transit_.front().age > kTransitTimeMax) {
    stuck_ = {transit_.front().index, stuck_.bytes + transit_.front().bytes};
    EndTransit();
  }
}

bool Budget::Take(const Rows::Growth& growth) {
  if (!growth.adds_rows) return true;
  if (std::cmp_greater(growth.bytes, Free())) {
    room_.NoteRefusal(growth.bytes);
    return false;
  }
  room_.Spend(growth.bytes);
  if (growth.bytes == 0 || replica_.free_behind() == replication::kNoLimit) return true;
  const DeltaIndex index = Next(replica_.position().index);
  if (unconfirmed_.empty() || unconfirmed_.back().first != index)
    unconfirmed_.emplace_back(index, 0);
  unconfirmed_.back().second += growth.bytes;
  room_.unconfirmed += growth.bytes;
  return true;
}

bool Budget::TakeHere(std::uint64_t bytes) {
  if (bytes > kBytesAlwaysThere && std::cmp_greater(bytes, room_.free())) return false;
  room_.Spend(bytes);
  return true;
}

void Budget::AfterCommit() {
  if (stuck_.index <= replica_.committed()) stuck_ = {};
  while (!transit_.empty() && transit_.front().index <= replica_.committed()) EndTransit();
  while (!unconfirmed_.empty() && unconfirmed_.front().first <= replica_.committed()) {
    room_.unconfirmed -= unconfirmed_.front().second;
    unconfirmed_.pop_front();
  }
}

}  // namespace cr::server
