#include "membership/state/peers.h"

#include <utility>

#include "core/base/limits.h"
#include "core/map/map_follower.h"

namespace cr::membership {
namespace {

constexpr std::size_t kBacklogBytesMax = 2 * kHeaderBytesMax;
constexpr Duration kSilenceMax = std::chrono::seconds(30);

}  // namespace

Peers::Peer* Peers::Find(ConnectionId connection) {
  const auto found = peers_.find(connection);
  return found == peers_.end() ? nullptr : &found->second;
}

void Peers::Admit(ConnectionId connection, Role role, MapVersion has) {
  Peer& peer = peers_.at(connection);
  peer.role = role;
  SendMapSince(connection, has);
  peer.has = published_.map().version;
}

void Peers::Send(ConnectionId connection, FrameType type, std::string header) {
  if (!peers_.contains(connection)) return;
  network_.Send(connection, {type, published_.map().version, std::move(header)});
}

void Peers::SendMapSince(ConnectionId connection, MapVersion has) {
  published_.SendSince(has, connection, network_);
}

void Peers::SendNewMap() {
  for (auto& [connection, peer] : peers_) {
    if (peer.role != Role::kClient && peer.role != Role::kLane) continue;
    SendMapSince(connection, std::exchange(peer.has, published_.map().version));
  }
}

bool Peers::StoppedReading(ConnectionId connection) const {
  return network_.Backlog(connection) > kBacklogBytesMax;
}

bool Peers::Behind(ConnectionId connection) const { return network_.Backlog(connection) > kMiB; }

std::vector<ConnectionId> Peers::Unresponsive(Duration now) const {
  std::vector<ConnectionId> unresponsive;
  for (const auto& [connection, peer] : peers_) {
    const bool lane = peer.role == Role::kLane || peer.role == Role::kAwaitingRecovery;
    if ((!lane && now - peer.heard > kSilenceMax) || StoppedReading(connection))
      unresponsive.push_back(connection);
  }
  return unresponsive;
}

void Peers::Dismiss(ConnectionId connection, const Status& reason) {
  if (peers_.erase(connection) != 0) SayGoodbye(network_, connection, reason);
}

void Peers::DismissAll(const Status& reason) {
  while (!peers_.empty()) Dismiss(peers_.begin()->first, reason);
}

}  // namespace cr::membership
