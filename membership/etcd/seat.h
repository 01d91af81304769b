#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "core/network.h"
#include "membership/manager.h"

namespace cr::membership::etcd {

// Stands between a Network and the Managers of successive terms, and answers peers while there is
// none. It is the Network that such a Manager must be given.
class Seat final : public Node, public Network {
 public:
  explicit Seat(Network& network) : network_(network) {}

  // Null while the seat is empty.
  const Manager* manager() const { return manager_.get(); }

  // Hands `manager` the peers that have been waiting. It hears of no event unless `leads` says so.
  void Fill(std::unique_ptr<Manager> manager, std::function<bool()> leads);
  // Destroys the Manager, and sends its peers away.
  void Vacate(const std::string& words);
  // What an empty seat tells peers: "this manager `words`". If a Manager is `imminent`, servers are
  // kept waiting instead, since the next on their list may be the frozen leader that they have
  // left.
  void Explain(const std::string& words, bool imminent);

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
    Duration since{};
    std::optional<Frame> registration;  // Of a server that waits.
  };

  bool Leading() const { return manager_ != nullptr && leads_(); }
  void Forward(ConnectionId connection, Frame frame);
  void Dismiss(ConnectionId connection);

  Network& network_;
  std::unique_ptr<Manager> manager_;
  std::function<bool()> leads_;
  std::map<ConnectionId, Peer> peers_;
  std::string words_ = "is starting";
  bool imminent_ = false;
  Duration now_{};
};

}  // namespace cr::membership::etcd
