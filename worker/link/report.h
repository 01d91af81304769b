#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/base/types.h"

namespace cr::worker {

// What the manager knows beyond the map.
struct Report {
  struct Server {
    bool heard = false;  // Lately, by this run of the manager. A server that is not is down.
    std::uint64_t rows_led = 0;
    std::uint64_t memory_bytes = 0;
    std::uint32_t copies_sent = 0;
    bool slow = false;
    bool full = false;
    std::uint32_t arcs_held_back = 0;
    bool disk_full = false;
  };
  struct Table {
    std::uint64_t rows = 0;
    std::uint64_t overflowed = 0;
  };

  bool healthy = false;
  std::vector<std::string> problems;
  std::map<ServerId, Server> servers;
  std::map<TableId, Table> tables;
  std::map<SessionId, Iteration> workers;
};

// Of one member's copy of an arc.
struct Digest {
  ServerId server{};
  DeltaIndex index{};
  std::uint64_t digest = 0;
};

}  // namespace cr::worker
