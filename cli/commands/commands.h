#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <chainring/options.h>

#include "cli/args/values.h"
#include "cli/bench/workload.h"
#include "cli/cluster/flags.h"
#include "core/base/types.h"

// The commands of the `chainring` program, as docs/reference.md describes them. One that returns
// has succeeded. chainring::InvalidArgument means bad usage or bad input, and any other exception
// that it failed.
namespace cr::cli {

// Runs the command that the arguments ask for, or prints help.
void RunCommandLine(int argc, const char* const* argv);

void RunStatus(ClientFlags client, std::optional<chainring::Seconds> wait_healthy);
struct TopFlags {
  chainring::Seconds interval{1};
  std::optional<std::uint32_t> count;
};
void RunTop(const ClientFlags& client, const TopFlags& flags);
void RunDrain(const ClientFlags& client, ServerId server);
void RunVerify(const ClientFlags& client);
struct ReviveFlags {
  std::vector<ArcId> arcs;
  bool empty = false;
  std::uint32_t from = 0;
  bool discard = false;
};
void RunRevive(const ClientFlags& client, const ReviveFlags& flags);
void RunAcknowledge(const ClientFlags& client);

void RunTableCreate(const ClientFlags& client, const std::string& name,
                    const chainring::TableOptions& options);
void RunTableList(const ClientFlags& client);
// A rule of the retention that is left out stays as it is.
struct TableSetFlags {
  chainring::TableChanges changes;
  std::optional<std::uint32_t> admit_after;
  std::optional<chainring::Seconds> ttl;
  std::optional<std::uint64_t> max_rows, sketch_bytes;
};
void RunTableSet(const ClientFlags& client, const std::string& name, const TableSetFlags& flags);
void RunTableRename(const ClientFlags& client, const std::string& name, const std::string& new_name,
                    bool replace);
void RunTableDrop(const ClientFlags& client, const std::string& name);

void RunPush(const ClientFlags& client, const std::string& table, const std::string& file,
             const std::string& encoding);

struct PullFlags {
  // Exactly one of these.
  std::vector<Key> keys;
  std::optional<HalfOpenRange> range;
  bool all = false;

  std::optional<chainring::Seconds> max_age;  // Only with `keys`.
};
void RunPull(const ClientFlags& client, const std::string& table, const PullFlags& flags);

struct BenchFlags {
  bench::Kind kind = bench::Kind::kSparse;
  chainring::Seconds length{5};
  std::optional<std::uint32_t> in_flight, keys;
  chainring::Filters filters;
  std::optional<chainring::Seconds> max_age;  // These three are for the workload `serve`.
  std::uint32_t rate = 0;
  bool train = false;
  bool keep = false;
  bool on_cue = false;
};
void RunBench(const ClientFlags& client, const BenchFlags& flags);
void RunServeBench(const ClientFlags& client, const BenchFlags& flags);

void RunDemo(chainring::Seconds length, const std::string& criteo);

}  // namespace cr::cli
