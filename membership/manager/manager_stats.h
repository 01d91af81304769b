#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/base/types.h"

// What a manager shows of itself and its cluster to those who watch it, as plain values.
// docs/monitoring.md explains each.
namespace cr::membership {

// An arc is in the last of these that applies.
enum class ArcState : std::uint8_t { kHealthy, kMoving, kDegraded, kStalled, kDown };

// Since this manager began to lead.
struct Incidents {
  std::uint64_t server_failures = 0;
  std::uint64_t failovers = 0;
  std::uint64_t rollbacks = 0;
  std::uint64_t sessions_expired = 0;
};

struct ClusterFigures {
  struct Server {
    ServerId id{};
    std::string address;
    bool up = false;
    bool slow = false;
    bool full = false;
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
    std::vector<Worker> active;  // Neither suspended nor finished, and heard by this manager.
  };

  bool healthy = false;
  MapVersion map_version{};
  std::array<std::uint32_t, Raw(ArcState::kDown) + 1> arcs{};  // By state.
  std::uint32_t copies = 0;
  std::size_t arcs_rolled_back = 0;  // Until an operator acknowledges it.
  std::size_t sessions = 0;
  std::vector<Server> servers;
  std::vector<Table> tables;
  std::vector<Group> groups;
};

struct Figures {
  bool leads = false;
  std::string unready;  // Completes "this manager ...". Empty if it is ready.
  Incidents incidents;
  std::optional<ClusterFigures> cluster;  // Once it leads, and has finished starting.
};

}  // namespace cr::membership
