#include "storage/migration.h"

namespace cr::storage {

Status Migrate(Disk& disk, std::uint32_t from, std::uint32_t to,
               std::span<const MigrationStep> steps,
               const std::function<Status(std::uint32_t version)>& mark_version) {
  for (std::uint32_t version = from; version < to; ++version) {
    for (const MigrationStep& step : steps) {
      if (step.from_version == version) CR_RETURN_IF_ERROR(step.run(disk));
    }
    CR_RETURN_IF_ERROR(disk.WriteNow({.sync = true}));
    CR_RETURN_IF_ERROR(mark_version(version + 1));
  }
  return Ok();
}

}  // namespace cr::storage
