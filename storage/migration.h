#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "storage/disk.h"

namespace cr::storage {

// Rewrites the records of a store of `from_version` as the next version wants them.
//
// The process may be killed at any point of a step, and the store is then still marked as of
// `from_version`. So a step must leave everything that the release of that version reads, and must
// give the right result when it runs again, even after that release has used the store in between.
// Records that only the old version reads may be erased once the store is marked as newer.
struct MigrationStep {
  std::uint32_t from_version = 0;
  std::function<Status(Disk&)> run;
};

// Takes a store from version `from` to version `to`, one version at a time. For each version it
// runs that version's steps in the order listed, syncs their writes, and only then calls
// `mark_version` with the next version. A version whose records need no change has no steps.
Status Migrate(Disk& disk, std::uint32_t from, std::uint32_t to,
               std::span<const MigrationStep> steps,
               const std::function<Status(std::uint32_t version)>& mark_version);

}  // namespace cr::storage
