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

// Stands between a Network and the Managers of successive terms, and answers peers while there is
// none. It is the Network that such a Manager must be given.
class Seat final : public Node, public Network {
 public:
  struct Vacancy {
    std::string words;  // Peers are told "this manager `words`".
    // A Manager may come soon. Servers are then kept waiting, since the next on their list may be
    // the frozen leader that they have left.
    bool imminent = false;
    bool outage = false;  // Of etcd. Clients may then read the last Manager's map.
  };

  explicit Seat(Network& network) : network_(network) {}

  // Null while the seat is empty.
  const Manager* manager() const { return manager_.get(); }

  // Hands `manager` the peers that have been waiting. It hears of no event unless `leads` says so.
  void Fill(std::unique_ptr<Manager> manager, std::function<bool()> leads);
  // Destroys the Manager, and sends its peers away.
  void Vacate(const std::string& words);
  void Explain(Vacancy vacancy) { vacancy_ = std::move(vacancy); }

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
    std::optional<Frame> registration;  // Of a server that waits.
  };

  bool Leading() const { return manager_ != nullptr && leads_(); }
  bool Caretaking() const { return caretaker_ && vacancy_.outage; }
  bool Welcome(ConnectionId connection, const Peer& peer) const;
  void DismissUnwelcome();
  void Forward(ConnectionId connection, Frame frame);
  void Dismiss(ConnectionId connection);

  Network& network_;
  std::unique_ptr<Manager> manager_;
  std::function<bool()> leads_;
  std::map<ConnectionId, Peer> peers_;
  Vacancy vacancy_{"is starting"};
  std::optional<Caretaker> caretaker_;
  Duration now_{};
};

}  // namespace cr::membership::etcd
