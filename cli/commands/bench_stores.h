#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <chainring/chainring.h>

#include "cli/bench/run.h"

// How `chainring bench` turns a workload's requests into calls of the SDK.
namespace cr::cli {

// A store that calls the table itself. It lends the workload's dense values to the SDK. `max_age`
// is for its pulls of listed keys.
std::unique_ptr<bench::Store> MakeTableStore(chainring::Table table,
                                             std::shared_ptr<const bench::Workload> workload,
                                             std::uint32_t in_flight,
                                             std::optional<chainring::Seconds> max_age = {});

// A store that shares each batch out among the tables, and ends an iteration after each push.
std::unique_ptr<bench::Store> MakeWorkerStore(chainring::Worker worker,
                                              const std::vector<chainring::Table>& tables,
                                              std::uint32_t in_flight);

}  // namespace cr::cli
