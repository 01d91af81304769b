#pragma once

#include <functional>
#include <string>
#include <vector>

#include <chainring/chainring.h>

#include "core/map/cluster_map.h"
#include "worker/link/report.h"

// Administration in the project's own types, beneath the public calls. Thread-safe, and failures
// are thrown as chainring::Error. A timeout bounds each wait, never the entire call.
namespace cr::worker {

struct ClusterReport {
  ClusterMap map;  // At least as new as the report.
  Report report;
};
ClusterReport GetReport(const chainring::Client& client, chainring::OptionalTimeout timeout = {});

// The newest that the client has heard of. It does not wait, and works on a closed client too.
ClusterMap LastMap(const chainring::Client& client);

// Returns once the server holds nothing. Keeps waiting as long as the manager's account of what is
// left changes, and passes each new account to `progress`.
void Drain(const chainring::Client& client, ServerId server,
           const std::function<void(const std::string&)>& progress = {},
           chainring::OptionalTimeout timeout = {});

// Starts chains that are down (with no `arcs`, all of them) from the best replica that is left, or,
// if there is none and `empty` allows it, with no rows. Returns the arcs that were revived.
std::vector<ArcId> Revive(const chainring::Client& client, const std::vector<ArcId>& arcs,
                          bool empty, chainring::OptionalTimeout timeout = {});

// These two settle arcs (with no `arcs`, all such) that were revived without updates which a server
// still holds: by going back to that server's replicas, or by letting them be overwritten. Each
// returns the arcs that it settled.
std::vector<ArcId> ReviveFrom(const chainring::Client& client, ServerId server,
                              const std::vector<ArcId>& arcs,
                              chainring::OptionalTimeout timeout = {});
std::vector<ArcId> DiscardHeldBack(const chainring::Client& client, const std::vector<ArcId>& arcs,
                                   chainring::OptionalTimeout timeout = {});

// Clears the record of rollbacks, and returns the arcs that were in it.
std::vector<ArcId> Acknowledge(const chainring::Client& client,
                               chainring::OptionalTimeout timeout = {});

struct Verification {
  struct Difference {
    ArcId arc{};
    std::vector<Digest> digests;
  };
  std::uint32_t arcs = 0;
  std::uint64_t copies = 0;             // Compared, over all arcs.
  std::vector<Difference> differences;  // In arc order.
};
// Compares the in-sync copies of every arc.
Verification Verify(const chainring::Client& client, chainring::OptionalTimeout timeout = {});

}  // namespace cr::worker
