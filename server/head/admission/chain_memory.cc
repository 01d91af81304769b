#include "server/head/admission/chain_memory.h"

namespace cr::server {
namespace {

// A write's rows can be far larger than the write, by their state or by a dense table's pages.
constexpr std::uint64_t kWritesThatFit = 4096;
// A head may always allocate this much, an arc's share of a default sketch. Otherwise a full server
// that became a head could not count keys, and so could not reuse the memory of erased rows.
constexpr std::uint64_t kHeadBytesAlwaysAllowed = 256 * kKiB;
// A member holds a delta in transit in a buffer of up to twice its size, and twice more in RocksDB.
constexpr std::uint64_t kTransitCopies = 4;
// A delta in transit for this long is stuck, and must no longer hold back the lane's other arcs.
constexpr Duration kTransitTimeMax = std::chrono::seconds(5);

}  // namespace

ChainMemory::~ChainMemory() {
  for (const auto& [index, bytes] : unconfirmed_) lane_.unconfirmed_bytes -= bytes;
  while (!transit_.empty()) EndOldestTransit();
  SetStuck({});
}

bool ChainMemory::HasPlentyFor(std::uint64_t bytes) const {
  return std::cmp_less(std::max<std::uint64_t>(bytes, kPageBytes) * kWritesThatFit, FreeBytes());
}

bool ChainMemory::NeedsFreshReport(const Rows::Growth& growth) const {
  return std::cmp_less_equal(growth.bytes, FreeBytes()) && growth.bytes > 0 &&
         lane_.unconfirmed_bytes > 0 &&
         std::cmp_greater(growth.bytes + lane_.unconfirmed_bytes, replica_.free_behind());
}

bool ChainMemory::Congested(std::uint64_t bytes) const {
  if (FreeBytes() == replication::kNoLimit) return false;
  if (stuck_.bytes == 0 && lane_.in_transit_bytes < lane_.TransitAllowance()) return false;
  const std::uint64_t transit = lane_.in_transit_bytes + stuck_.bytes + bytes;
  return std::cmp_greater(kTransitCopies * transit + lane_.unconfirmed_bytes,
                          FreeBytes() / lane_.competing_lanes);
}

void ChainMemory::NoteInTransit(std::uint64_t bytes) {
  if (bytes == 0 || FreeBytes() == replication::kNoLimit) return;
  const DeltaIndex index = Next(replica_.position().index);
  if (transit_.empty() || transit_.back().index != index) transit_.push_back({index});
  transit_.back().bytes += bytes;
  lane_.in_transit_bytes += bytes;
}

void ChainMemory::EndOldestTransit() {
  lane_.in_transit_bytes -= transit_.front().bytes;
  transit_.pop_front();
}

void ChainMemory::SetStuck(const InTransit& stuck) {
  lane_.stuck_arcs += int{stuck.bytes > 0} - int{stuck_.bytes > 0};
  stuck_ = stuck;
}

void ChainMemory::OnTick(Duration elapsed) {
  for (InTransit& transit : transit_) transit.age += elapsed;
  while (!transit_.empty() && transit_.front().age > kTransitTimeMax) {
    SetStuck({transit_.front().index, stuck_.bytes + transit_.front().bytes});
    EndOldestTransit();
  }
}

bool ChainMemory::TryReserve(const Rows::Growth& growth) {
  if (!growth.adds_rows) return true;
  if (std::cmp_greater(growth.bytes, FreeBytes())) return false;
  lane_.NoteGrowth(growth.bytes);
  if (growth.bytes == 0 || replica_.free_behind() == replication::kNoLimit) return true;
  const DeltaIndex index = Next(replica_.position().index);
  if (unconfirmed_.empty() || unconfirmed_.back().first != index)
    unconfirmed_.emplace_back(index, 0);
  unconfirmed_.back().second += growth.bytes;
  lane_.unconfirmed_bytes += growth.bytes;
  return true;
}

bool ChainMemory::TryReserveAtHead(std::uint64_t bytes) {
  if (bytes > kHeadBytesAlwaysAllowed && std::cmp_greater(bytes, lane_.free_bytes())) return false;
  lane_.NoteGrowth(bytes);
  return true;
}

void ChainMemory::AfterCommit() {
  if (stuck_.index <= replica_.committed()) SetStuck({});
  while (!transit_.empty() && transit_.front().index <= replica_.committed()) EndOldestTransit();
  while (!unconfirmed_.empty() && unconfirmed_.front().first <= replica_.committed()) {
    lane_.unconfirmed_bytes -= unconfirmed_.front().second;
    unconfirmed_.pop_front();
  }
}

}  // namespace cr::server
