#include "server/reads/scans.h"

#include <algorithm>

namespace cr::server {
namespace {

constexpr std::size_t kScansMax = 4;
constexpr Duration kIdleMax = std::chrono::seconds(30);

bool KnowsChanges(const Shard& shard, const TableSpec& spec, std::uint32_t since) {
  return since <= spec.exports.last &&
         (shard.stamps == nullptr || since > shard.stamps->summary().forgotten);
}

Bytes Encode(const OrderedPage& page, const TableRun& run, bool with_erasures) {
  const std::size_t count = page.keys().size();
  ByteWriter out(count * (sizeof(Key) + run.spec->dim * sizeof(float) + 1) + 2 * kAlignment);
  out.PutArray<Key>(page.keys());
  page.CopyWeights(*run.shard->rows, run.spec->dim,
                   out.Extend<float>(count * run.spec->dim).data());
  const std::span<bool> erased = out.Extend<bool>(with_erasures ? count : 0);
  for (std::size_t i = 0; i < erased.size(); ++i) erased[i] = page.erased(i);
  return out.Finish();
}

}  // namespace

bool Scans::Serve(const Read& read, OrderedScan::DiskRead& disk_read, Outcome& outcome) {
  const TableRun& run = read.runs[0];
  if (read.since != 0 && !KnowsChanges(*run.shard, *run.spec, read.since)) {
    outcome.refusal =
        Fail(Code::kOutOfRange, "table '{}' no longer knows all that changed since that export",
             run.spec->name);
    return true;
  }
  const auto entry =
      scans_.try_emplace({read.origin.connection, read.scan_id, run.table, read.since}).first;
  entry->second.idle = {};
  const std::optional<OrderedPage> page =
      entry->second.scan.NextPage(*run.shard, *read.scan, run.keys.count,
                                  {read.since, run.spec->exports.last}, fetcher_, disk_read);
  const bool ended = page && page->keys().size() < run.keys.count && page->resume_at() == 0;
  if (read.scan_id == 0 || ended) scans_.erase(entry);
  if (scans_.size() > kScansMax) {
    scans_.erase(
        std::ranges::max_element(scans_, {}, [](const auto& each) { return each.second.idle; }));
  }
  if (!page) return false;
  outcome.rows = static_cast<std::uint32_t>(page->keys().size());
  outcome.resume_at = page->resume_at();
  outcome.payload = Encode(*page, run, read.since != 0);
  return true;
}

void Scans::OnTick(Duration elapsed) {
  for (auto& [name, entry] : scans_) entry.idle += elapsed;
  std::erase_if(scans_, [](const auto& entry) { return entry.second.idle > kIdleMax; });
}

}  // namespace cr::server
