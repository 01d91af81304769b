#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// The options and results of Client::Status, Client::Verify and Client::Revive.
namespace chainring {

struct ClusterStatus {
  bool healthy = false;
  std::vector<std::string> problems;
  // The full status, as `chainring status --json` prints it: servers, tables, workers and chains.
  std::string json;
};

struct Verification {
  struct Copy {
    std::uint32_t server = 0;
    std::uint64_t index = 0;  // The last delta that the digest covers.
    std::uint64_t digest = 0;
  };
  struct Difference {
    std::uint32_t arc = 0;
    std::vector<Copy> copies;
  };

  bool identical() const { return differences.empty(); }

  std::uint32_t arcs = 0;
  std::uint64_t copies = 0;             // How many were compared, over all arcs.
  std::vector<Difference> differences;  // In arc order.
};

// At most one of `empty`, `from_server` and `discard` may be given.
struct ReviveOptions {
  std::vector<std::uint32_t> arcs;  // Empty means every arc that the call applies to.
  bool empty = false;               // An arc with no replica left starts with no rows.
  // These two settle arcs that were revived without updates which a server still holds back.
  std::optional<std::uint32_t> from_server;  // Goes back to that server's replicas.
  bool discard = false;                      // Gives those updates up.
};

}  // namespace chainring
