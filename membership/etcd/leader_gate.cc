#include "membership/etcd/leader_gate.h"

#include <utility>
#include <vector>

#include "core/base/log.h"
#include "core/map/map_follower.h"
#include "core/proto/manager.pb.h"

namespace cr::membership::etcd {
namespace {

constexpr Duration kGateSilenceMax = std::chrono::seconds(10);

}  // namespace

void LeaderGate::Install(std::unique_ptr<Manager> manager, std::function<bool()> leads) {
  CR_CHECK(manager_ == nullptr);
  standby_ = {.description = "is taking over", .imminent = true};
  DismissExpired();
  responder_.reset();
  manager_ = std::move(manager);
  leads_ = std::move(leads);
  for (auto& [connection, peer] : std::exchange(peers_, {})) {
    peers_[connection].heard = now_;
    manager_->OnAccepted(connection);
    if (peer.registration) Forward(connection, *std::move(peer.registration));
  }
}

void LeaderGate::Uninstall(const std::string& description) {
  if (manager_ != nullptr && manager_->map().known()) responder_.emplace(network_, manager_->map());
  manager_.reset();
  leads_ = nullptr;
  standby_ = {description};
  while (!peers_.empty()) Dismiss(peers_.begin()->first);
}

void LeaderGate::OnAccepted(ConnectionId connection) {
  peers_[connection].heard = now_;
  if (Leading()) manager_->OnAccepted(connection);
}

void LeaderGate::OnFrame(ConnectionId connection, Frame frame) {
  const auto peer = peers_.find(connection);
  if (peer == peers_.end()) return;
  if (manager_ != nullptr) {
    if (Leading()) Forward(connection, std::move(frame));
    return;
  }
  peer->second.heard = now_;
  const bool registers = frame.type == FrameType::kRegister;
  if (registers && responder_) responder_->OnServer(frame, now_);
  if (registers && standby_.imminent && !peer->second.registration) {
    peer->second.registration = std::move(frame);
  } else if (!ServingOutage() ||
             !responder_->OnClient(connection, frame, standby_.description, now_)) {
    Dismiss(connection);
  }
}

// Refuses servers of other clusters before the Manager sees them. A starting Manager halts if its
// first server is foreign, in case it was given the wrong folder. With etcd, one stray server would
// thus bring down each standby in turn.
void LeaderGate::Forward(ConnectionId connection, Frame frame) {
  const ClusterMap& map = manager_->map();
  pb::Register lane;
  if (frame.type != FrameType::kRegister || map.servers.empty() || !ParseHeader(frame, lane) ||
      lane.cluster() == 0 || ClusterId{lane.cluster()} == map.cluster) {
    return manager_->OnFrame(connection, std::move(frame));
  }
  const Status refusal = Fail(Code::kFailedPrecondition,
                              "this folder belongs to cluster {:016x}, but the manager runs "
                              "{:016x}; check --manager, or start with an empty --dir",
                              lane.cluster(), Raw(map.cluster));
  if (CheckName("host", lane.address()).ok()) {
    Log(LogLevel::kWarning, "refused the server at {}: it belongs to another cluster",
        lane.address());
  }
  SayGoodbye(*this, connection, refusal);
  manager_->OnClosed(connection, refusal);
}

void LeaderGate::OnClosed(ConnectionId connection, const Status& reason) {
  peers_.erase(connection);
  if (responder_) responder_->OnGone(connection);
  if (Leading()) manager_->OnClosed(connection, reason);
}

void LeaderGate::OnTick(Duration elapsed) {
  now_ += elapsed;
  if (Leading()) manager_->OnTick(elapsed);
  if (manager_ == nullptr) DismissExpired();
}

void LeaderGate::OnTurnEnd() {
  if (Leading()) manager_->OnTurnEnd();
  if (ServingOutage()) responder_->OnTurnEnd();
}

bool LeaderGate::MayStay(ConnectionId connection, const Peer& peer) const {
  if (now_ - peer.heard > kGateSilenceMax) return false;
  if (responder_ && responder_->Serves(connection)) {
    return ServingOutage() && responder_->Current(now_);
  }
  return !peer.registration || standby_.imminent;
}

void LeaderGate::DismissExpired() {
  std::vector<ConnectionId> leaving;
  for (const auto& [connection, peer] : peers_) {
    if (!MayStay(connection, peer)) leaving.push_back(connection);
  }
  for (const ConnectionId connection : leaving) Dismiss(connection);
}

void LeaderGate::Close(ConnectionId connection) {
  peers_.erase(connection);
  if (responder_) responder_->OnGone(connection);
  network_.Close(connection);
}

void LeaderGate::Dismiss(ConnectionId connection) {
  SayGoodbye(*this, connection, Fail(Code::kUnavailable, "this manager {}", standby_.description));
}

}  // namespace cr::membership::etcd
