// The calls of a Job that learn a chunk exactly once. core/map/job_positions.h has the design.
#include "core/map/job_positions.h"

#include <algorithm>
#include <set>

#include <chainring/job.h>

#include "core/base/limits.h"
#include "worker/api/sdk_state.h"
#include "worker/slicing/recent_pulls.h"

namespace chainring {
namespace {

using cr::PositionStep;
using internal::Access;
using internal::Driver;

// One arc's part of a push must stay one slice, which must fit in a frame beside others.
constexpr std::size_t kPositionedSliceBytesMax = cr::kPayloadBytesMax - 2 * cr::kPayloadBytesTarget;

}  // namespace

void Job::PreparePositions() {
  if (taken_input_ == 0) throw InvalidArgument("this worker has taken no chunk");
  if (!position_keys_.empty()) return;
  const internal::TableState& table = Access::Of(table_);
  if (!positions_) {
    positions_ = internal::OpenOrCreate(table.client, cr::PositionsTableName(table.id),
                                        {.dim = PositionStep::kDim, .updater = Assign()});
  }
  const Driver::Lock lock = table.client->driver.lock();
  const cr::ClusterMap& map = table.client->node().map();
  // A rollback starts every chunk again, so it must also leave the old positions behind.
  Key key = cr::RingPosition(Raw(map.root.rollback.version));
  key = cr::RingPosition(cr::RingPosition(key + taken_input_) + taken_.index);
  std::vector<bool> covered(map.ring().arcs());
  for (; position_keys_.size() < covered.size(); ++key) {
    const std::uint32_t arc = Raw(map.ring().ArcOfSparse(key));
    if (!covered[arc]) position_keys_.push_back(key);
    covered[arc] = true;
  }
}

std::vector<std::uint64_t> Job::Positions(OptionalTimeout timeout) {
  PreparePositions();
  if (std::exchange(taken_fresh_, false)) return {0};
  // This pull carries a map in which the earlier worker is gone, so a head that answers it refuses
  // any later push of that worker.
  const std::vector<float> rows = positions_->Pull(position_keys_, timeout);
  std::set<std::uint64_t> positions;
  for (std::size_t at = 0; at < rows.size(); at += PositionStep::kDim) {
    positions.insert(PositionStep::FromRow(&rows[at]).to);
  }
  return {positions.begin(), positions.end()};
}

Pending Job::Push(std::uint64_t from, std::uint64_t to, const std::vector<TableValues>& parts) {
  if (from >= to || to >= PositionStep::kEnd || parts.size() >= cr::worker::kPartsMax) {
    throw InvalidArgument(
        fmt::format("a job cannot push {} parts from position {} to {}", parts.size(), from, to));
  }
  PreparePositions();
  taken_fresh_ = false;
  const std::shared_ptr<internal::ClientState>& client = Access::Of(table_).client;
  const auto row = PositionStep{from, to}.ToRow();
  std::vector<float> rows;
  rows.reserve(row.size() * position_keys_.size());
  for (std::size_t i = 0; i < position_keys_.size(); ++i) {
    rows.insert(rows.end(), row.begin(), row.end());
  }
  cr::worker::Tables tables;
  std::vector<cr::worker::RequestPart> request;
  const auto add = [&](const TableValues& part) {
    const internal::TableState& table = Access::Of(part.table);
    if (table.client != client || table.shape.dense() || table.shape.sequential) {
      throw InvalidArgument(fmt::format(
          "a job cannot push to table '{}', which is dense, sequential or another Client's",
          table.shape.name));
    }
    tables.push_back(table.id);
    request.push_back({&table.shape, part.keys, part.values});
  };
  for (const TableValues& part : parts) add(part);
  add({*positions_, position_keys_, rows});

  cr::worker::Layout layout = *client->Layout();
  layout.slice_bytes_max = kPositionedSliceBytesMax;
  layout.recent_pulls = std::make_shared<cr::worker::RecentPulls>();  // Theirs may be cut finer.
  cr::worker::WriteBatch batch = internal::ValueOrThrow(CutUpdates(layout, request));
  if (batch.slices.size() != position_keys_.size()) {
    throw InvalidArgument(
        fmt::format("a job's push has at most {} MiB for one arc; use smaller batches",
                    kPositionedSliceBytesMax / cr::kMiB));
  }
  const internal::Requester requester{*client, Access::Of(*worker_).worker.get()};
  auto operation = std::make_shared<internal::Operation>(internal::Operation{client});
  Driver::Lock lock = client->driver.lock();
  requester.AwaitCapacity(lock);
  operation->write = requester.Queue(tables, std::move(batch));
  client->driver.KickSoon(lock);
  return Access::Wrap<Pending>(std::move(operation));
}

}  // namespace chainring
