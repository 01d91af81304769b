#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <chainring/chainring.h>

#include "cli/bench/run.h"

// How `chainring bench` turns a workload's requests into calls of the SDK.
namespace cr::cli {

// A store that calls the table itself. It lends the workload's dense values to the SDK.
std::unique_ptr<bench::Store> MakeTableStore(chainring::Table table,
                                             std::shared_ptr<const bench::Workload> workload,
                                             std::uint32_t in_flight);

// A store that shares each batch out among the tables, and ends an iteration after each push.
std::unique_ptr<bench::Store> MakeWorkerStore(chainring::Worker worker,
                                              const std::vector<chainring::Table>& tables,
                                              std::uint32_t in_flight);

}  // namespace cr::cli
