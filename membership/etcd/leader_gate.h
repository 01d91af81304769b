#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "core/base/network.h"
#include "membership/etcd/outage_responder.h"
#include "membership/manager/manager.h"

namespace cr::membership::etcd {

// Sits between a Network and the Managers of successive terms. It passes events on only while this
// process leads, and answers peers itself while there is no Manager. Each Manager must be given the
// gate as its Network.
class LeaderGate final : public Node, public Network {
 public:
  struct StandbyState {
    std::string description;  // Peers are told "this manager `description`".
    // Whether a Manager may be installed soon. Servers are then kept waiting, since the next
    // manager on their list may be the frozen leader that they have just left.
    bool imminent = false;
    bool outage = false;  // Whether etcd is down. Clients may then read the last Manager's map.
  };

  explicit LeaderGate(Network& network) : network_(network) {}

  // Returns null while no Manager is installed.
  const Manager* manager() const { return manager_.get(); }

  // Installs `manager`, and hands it the waiting peers. It gets events only while `leads` is true.
  void Install(std::unique_ptr<Manager> manager, std::function<bool()> leads);
  // Destroys the Manager, and disconnects its peers.
  void Uninstall(const std::string& description);
  void SetStandbyState(StandbyState standby) { standby_ = std::move(standby); }

  void OnAccepted(ConnectionId connection) override;
  void OnFrame(ConnectionId connection, Frame frame) override;
  void OnClosed(ConnectionId connection, const Status& reason) override;
  void OnTick(Duration elapsed) override;
  void OnTurnEnd() override;

  ConnectionId Connect(const Endpoint& endpoint) override { return network_.Connect(endpoint); }
  void Send(ConnectionId connection, OutFrame frame) override {
    network_.Send(connection, std::move(frame));
  }
  void Close(ConnectionId connection) override;
  std::size_t Backlog(ConnectionId connection) const override {
    return network_.Backlog(connection);
  }

 private:
  struct Peer {
    Duration heard{};
    std::optional<Frame> registration;  // Set for a server that waits for a Manager.
  };

  bool Leading() const { return manager_ != nullptr && leads_(); }
  bool ServingOutage() const { return responder_ && standby_.outage; }
  bool MayStay(ConnectionId connection, const Peer& peer) const;
  void DismissExpired();
  void Forward(ConnectionId connection, Frame frame);
  void Dismiss(ConnectionId connection);

  Network& network_;
  std::unique_ptr<Manager> manager_;
  std::function<bool()> leads_;
  std::map<ConnectionId, Peer> peers_;
  StandbyState standby_{"is starting"};
  std::optional<OutageResponder> responder_;
  Duration now_{};
};

}  // namespace cr::membership::etcd
