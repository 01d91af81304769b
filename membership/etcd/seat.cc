#include "membership/etcd/seat.h"

#include <utility>
#include <vector>

#include "core/log.h"
#include "core/map_follower.h"
#include "core/proto/manager.pb.h"

namespace cr::membership::etcd {
namespace {

constexpr Duration kWaitMax = std::chrono::seconds(10);

}  // namespace

void Seat::Fill(std::unique_ptr<Manager> manager, std::function<bool()> leads) {
  CR_CHECK(manager_ == nullptr);
  manager_ = std::move(manager);
  leads_ = std::move(leads);
  for (auto& [connection, peer] : std::exchange(peers_, {})) {
    peers_[connection].since = now_;
    manager_->OnAccepted(connection);
    if (peer.registration) Forward(connection, *std::move(peer.registration));
  }
}

void Seat::Vacate(const std::string& words) {
  manager_.reset();
  leads_ = nullptr;
  Explain(words, false);
  while (!peers_.empty()) Dismiss(peers_.begin()->first);
}

void Seat::Explain(const std::string& words, bool imminent) {
  words_ = words;
  imminent_ = imminent;
}

void Seat::OnAccepted(ConnectionId connection) {
  peers_[connection].since = now_;
  if (Leading()) manager_->OnAccepted(connection);
}

void Seat::OnFrame(ConnectionId connection, Frame frame) {
  const auto peer = peers_.find(connection);
  if (peer == peers_.end()) return;
  if (manager_ != nullptr) {
    if (Leading()) Forward(connection, std::move(frame));
  } else if (imminent_ && frame.type == FrameType::kRegister && !peer->second.registration) {
    peer->second.registration = std::move(frame);
  } else {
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
  if (Leading()) manager_->OnClosed(connection, reason);
}

void Seat::OnTick(Duration elapsed) {
  now_ += elapsed;
  if (Leading()) manager_->OnTick(elapsed);
  if (manager_ != nullptr) return;
  std::vector<ConnectionId> leaving;
  for (const auto& [connection, peer] : peers_) {
    if (now_ - peer.since > kWaitMax || (peer.registration && !imminent_)) {
      leaving.push_back(connection);
    }
  }
  for (const ConnectionId connection : leaving) Dismiss(connection);
}

void Seat::OnTurnEnd() {
  if (Leading()) manager_->OnTurnEnd();
}

void Seat::Close(ConnectionId connection) {
  peers_.erase(connection);
  network_.Close(connection);
}

void Seat::Dismiss(ConnectionId connection) {
  SayGoodbye(*this, connection, Fail(Code::kUnavailable, "this manager {}", words_));
}

}  // namespace cr::membership::etcd
