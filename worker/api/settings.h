#pragma once

#include <string>
#include <vector>

#include <chainring/options.h>

#include "core/base/status.h"
#include "core/map/table_spec.h"
#include "worker/link/manager_link.h"

// Between the public settings and the cluster's.
namespace cr::worker {

Result<TableSpec> SpecOf(const std::string& name, const chainring::TableOptions& options);
chainring::TableSettings SettingsOf(const TableSpec& spec);
Result<TableChange> ChangeOf(const TableSpec& spec, const chainring::TableChanges& changes);

// The rate, the delay and the retention that `options` give, if any.
chainring::TableChanges LiveSettingsIn(const chainring::TableOptions& options);
// Whether opening the table with the settings of `change` would only repeat the latest
// that it was given, and so need not involve the manager.
bool AlreadyGiven(const TableSpec& spec, const TableChange& change);

// Where a table is not as `options` ask, each like "dim 4, not 8"; empty if nowhere.
struct Differences {
  std::string fixed;
  std::string changeable;
};
// `wanted` is the SpecOf `options`.
Differences Compare(const TableSpec& actual, const TableSpec& wanted,
                    const chainring::TableOptions& options);

}  // namespace cr::worker
