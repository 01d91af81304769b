#pragma once

#include <string>

#include "worker/api/admin.h"

namespace cr::worker {

// What `status --json` and `table list --json` print: one line of JSON. Scripts rely on the fields.
std::string StatusJson(const ClusterReport& cluster);
std::string TableListJson(const ClusterReport& cluster);

}  // namespace cr::worker
