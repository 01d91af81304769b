#include "server/budget.h"

#include "server/retention.h"

namespace cr::server {
namespace {

constexpr std::uint64_t kIndexBytesMax = 32;
constexpr std::uint64_t kStampBytes = 32;
// Looking keys up costs as much as writing them, and is left out while this many such writes fit.
constexpr std::uint64_t kWritesThatFit = 4096;
// An arc's share of a default sketch: a full server that becomes a head must still fill the places
// of erased rows.
constexpr std::uint64_t kBytesAlwaysThere = 256 * kKiB;

}  // namespace

Budget::~Budget() {
  for (const auto& [index, bytes] : unconfirmed_) room_.unconfirmed -= bytes;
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

bool Budget::Take(const Rows::Growth& growth) {
  if (!growth.adds_rows) return true;
  if (std::cmp_greater(growth.bytes, Free())) return false;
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
  while (!unconfirmed_.empty() && unconfirmed_.front().first <= replica_.committed()) {
    room_.unconfirmed -= unconfirmed_.front().second;
    unconfirmed_.pop_front();
  }
}

}  // namespace cr::server
