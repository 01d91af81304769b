#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/base/types.h"

// The statistics that a manager exports about itself and its cluster, as plain values. The manual
// explains each under its metric.
namespace cr::membership {

// An arc's state is the last of these that applies.
enum class ArcState : std::uint8_t { kHealthy, kMoving, kDegraded, kStalled, kDown };

// These are counted since this manager began to lead.
struct Incidents {
  std::uint64_t server_failures = 0;
  std::uint64_t failovers = 0;
  std::uint64_t rollbacks = 0;
  std::uint64_t sessions_expired = 0;
};

struct ClusterStats {
  struct Server {
    ServerId id{};
    std::string address;
    bool up = false;
    bool slow = false;
    bool full = false;
    bool disk_full = false;
    std::uint32_t arcs_held_back = 0;
    std::uint32_t arcs_led = 0;
    std::uint32_t arcs_held = 0;
    std::uint64_t rows_led = 0;
  };
  struct Table {
    std::string name;
    std::uint64_t rows = 0;
  };
  struct Worker {
    std::uint32_t rank = 0;
    Iteration iteration = 0;
  };
  struct Group {
    std::string name;
    std::size_t workers = 0;
    // Workers that have reported, and are neither suspended nor finished.
    std::vector<Worker> active;
  };

  bool healthy = false;
  MapVersion map_version{};
  std::array<std::uint32_t, Raw(ArcState::kDown) + 1> arcs{};  // Indexed by ArcState.
  std::uint32_t copies = 0;
  std::size_t arcs_rolled_back = 0;  // Counted until an operator acknowledges the rollback.
  std::size_t sessions = 0;
  std::vector<Server> servers;
  std::vector<Table> tables;
  std::vector<Group> groups;
};

struct ManagerStats {
  bool leads = false;
  std::string unready;  // Completes "this manager ...". Empty if it is ready.
  Incidents incidents;
  // Set once this manager leads and has finished starting.
  std::optional<ClusterStats> cluster;
};

}  // namespace cr::membership
