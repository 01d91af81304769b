#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "core/base/limits.h"
#include "core/map/map_follower.h"
#include "worker/link/op.h"

namespace cr::worker {

// Tells apart the threads that call one client.
enum class Caller : std::uint64_t {};

struct NodeOptions {
  std::vector<std::string> managers;  // At least one.
  std::string label;                  // Names this client's sessions to people.
  std::uint64_t seed = 0;             // Seeds session ids, so it must differ between clients.
  Duration session_timeout = std::chrono::seconds(10);
  bool verbs_only = false;

  // Zero stands for what core/base/limits.h gives.
  std::size_t slice_bytes_max = 0;
  std::size_t credit_bytes = 0;
  std::size_t credit_slices = kCreditSlices;
  // Writers wait (backpressure) once a session's unacknowledged writes take this much.
  std::size_t queued_bytes_max = 256 * kMiB;
  // As in chainring::ConnectOptions.
  std::size_t filter_cache_bytes = 64 * kMiB;
  std::size_t residual_bytes = 256 * kMiB;
  // Names the thread that makes the current call. Without it, all calls are one thread's.
  std::function<Caller()> caller;
  std::string zone;  // Pulls with a max_age prefer its servers.
};

// What the parts of one ClientNode share.
struct Context {
  Context(NodeOptions node_options, Network& node_network, MapFollower::Owner& owner)
      : options(std::move(node_options)), network(node_network), follower(node_network, owner) {}

  const ClusterMap& map() const { return follower.map(); }
  Caller caller() const { return options.caller ? options.caller() : Caller{}; }

  const NodeOptions options;
  Network& network;
  MapFollower follower;
  Completions completions;
  Duration now{};
  // Of requests to servers, and of their replies.
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;

  // The session of writes that no worker makes, if there is one. No request may name that session
  // until the map lists it, because a server takes an unknown session for one that has ended.
  SessionId plain{};
  bool plain_open = false;
};

inline Status TableGone() { return Fail(Code::kNotFound, "the table has been dropped"); }

inline Status AllListed(const ClusterMap& map, const Tables& tables) {
  for (const TableId table : tables) {
    if (map.Find(table) == nullptr) return TableGone();
  }
  return Ok();
}
inline Status RolledBack(const Rollback& rollback) {
  return Fail(Code::kDataLoss,
              "the session has ended: arc {} lost all of its copies and was rolled back, so "
              "acknowledged pushes may be missing; connect again",
              Raw(rollback.arc));
}

}  // namespace cr::worker
