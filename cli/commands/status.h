#pragma once

#include "cli/output/json.h"
#include "worker/api/admin.h"

namespace cr::cli {

// What `status --json` prints.
Json StatusJson(const worker::ClusterReport& cluster);

}  // namespace cr::cli
