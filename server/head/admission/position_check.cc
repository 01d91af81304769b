#include "server/head/admission/position_check.h"

#include <array>

#include "core/map/job_positions.h"

namespace cr::server {

bool HasPosition(const Write& write) {
  if (write.runs.empty() || write.kind != WriteKind::kUpdate) return false;
  const TableRun& run = write.runs.back();
  return run.keys.count == 1 && run.values.size() == PositionStep::kDim &&
         IsPositionsTable(run.spec->name) && run.shard->rows->width() == PositionStep::kDim;
}

void CheckPosition(Write& write) {
  const TableRun& run = write.runs.back();
  bool stored = false;
  std::array<float, PositionStep::kDim> row{};
  run.shard->rows->Get(run.keys, &stored, row.data());
  const std::uint64_t reached = stored ? PositionStep::FromRow(row.data()).to : 0;
  const PositionStep step = PositionStep::FromRow(run.values.data());
  if (reached == step.from) return;
  if (reached >= step.to) {
    write.runs = {};
    return;
  }
  write.Refuse(Fail(Code::kFailedPrecondition,
                    "a job pushed from position {} to {} of its chunk, but an arc stands at {}",
                    step.from, step.to, reached));
}

}  // namespace cr::server
