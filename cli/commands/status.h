#pragma once

#include <cstdint>
#include <string>

#include "worker/api/admin.h"

// The words that `status` and `top` share.
namespace cr::cli {

std::string InMiB(std::uint64_t bytes);

// Whether the cluster is healthy, and a line for each problem.
std::string Verdict(const worker::ClusterReport& cluster);

}  // namespace cr::cli
