#include "membership/etcd/leader_gate.h"

#include <utility>
#include <vector>

#include "core/base/log.h"
#include "core/map/map_follower.h"
#include "core/proto/manager.pb.h"

namespace cr::membership::etcd {
namespace {

constexpr Duration kSilenceMax = std::chrono::seconds(10);

}  // namespace

void Seat::Fill(std::unique_ptr<Manager> manager, std::function<bool()> leads) {
  CR_CHECK(manager_ == nullptr);
  vacancy_ = {.words = "is taking over", .imminent = true};
  DismissUnwelcome();
  caretaker_.reset();
  manager_ = std::move(manager);
  leads_ = std::move(leads);
  for (auto& [connection, peer] : std::exchange(peers_, {})) {
    peers_[connection].heard = now_;
    manager_->OnAccepted(connection);
    if (peer.registration) Forward(connection, *std::move(peer.registration));
  }
}

void Seat::Vacate(const std::string& words) {
  if (manager_ != nullptr && manager_->map().known()) caretaker_.emplace(network_, manager_->map());
  manager_.reset();
  leads_ = nullptr;
  vacancy_ = {words};
  while (!peers_.empty()) Dismiss(peers_.begin()->first);
}

void Seat::OnAccepted(ConnectionId connection) {
  peers_[connection].heard = now_;
  if (Leading()) manager_->OnAccepted(connection);
}

void Seat::OnFrame(ConnectionId connection, Frame frame) {
  const auto peer = peers_.find(connection);
  if (peer == peers_.end()) return;
  if (manager_ != nullptr) {
    if (Leading()) Forward(connection, std::move(frame));
    return;
  }
  peer->second.heard = now_;
  const bool registers = frame.type == FrameType::kRegister;
  if (registers && caretaker_) caretaker_->OnServer(frame, now_);
  if (registers && vacancy_.imminent && !peer->second.registration) {
    peer->second.registration = std::move(frame);
  } else if (!Caretaking() || !caretaker_->OnClient(connection, frame, vacancy_.words, now_)) {
    Dismiss(connection);
  }
}

// A starting Manager halts if the first server to arrive is of another cluster, in case it has been
// given the wrong folder. Here one stray server would so bring down each standby in turn.
void Seat::Forward(ConnectionId connection, Frame frame) {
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

void Seat::OnClosed(ConnectionId connection, const Status& reason) {
  peers_.erase(connection);
  if (caretaker_) caretaker_->OnGone(connection);
  if (Leading()) manager_->OnClosed(connection, reason);
}

void Seat::OnTick(Duration elapsed) {
  now_ += elapsed;
  if (Leading()) manager_->OnTick(elapsed);
  if (manager_ == nullptr) DismissUnwelcome();
}

void Seat::OnTurnEnd() {
  if (Leading()) manager_->OnTurnEnd();
  if (Caretaking()) caretaker_->OnTurnEnd();
}

bool Seat::Welcome(ConnectionId connection, const Peer& peer) const {
  if (now_ - peer.heard > kSilenceMax) return false;
  if (caretaker_ && caretaker_->Serves(connection)) {
    return Caretaking() && caretaker_->Current(now_);
  }
  return !peer.registration || vacancy_.imminent;
}

void Seat::DismissUnwelcome() {
  std::vector<ConnectionId> leaving;
  for (const auto& [connection, peer] : peers_) {
    if (!Welcome(connection, peer)) leaving.push_back(connection);
  }
  for (const ConnectionId connection : leaving) Dismiss(connection);
}

void Seat::Close(ConnectionId connection) {
  peers_.erase(connection);
  if (caretaker_) caretaker_->OnGone(connection);
  network_.Close(connection);
}

void Seat::Dismiss(ConnectionId connection) {
  SayGoodbye(*this, connection, Fail(Code::kUnavailable, "this manager {}", vacancy_.words));
}

}  // namespace cr::membership::etcd
