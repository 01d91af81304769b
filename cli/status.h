#pragma once

#include "cli/json.h"
#include "worker/admin.h"

namespace cr::cli {

// What `status --json` prints.
Json StatusJson(const worker::ClusterReport& cluster);

}  // namespace cr::cli
