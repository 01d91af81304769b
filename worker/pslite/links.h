#pragma once

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "worker/pslite/message.h"

namespace cr::pslite {

// The connection of a process to itself.
inline constexpr ConnectionId kSelf{};

// Carries messages over a Network's connections. A connection takes only a little at a time, so
// that a message with a higher priority can pass those that wait.
class Links final : public Node {
 public:
  class Owner {
   public:
    virtual void OnMessage(ConnectionId connection, Message message) = 0;
    // Is not called for a connection that the owner has closed.
    virtual void OnLost(ConnectionId connection, const Status& reason) = 0;
    virtual void OnTick(Duration elapsed) = 0;

   protected:
    ~Owner() = default;
  };

  Links(Network& network, Owner& owner) : network_(network), owner_(owner) {}

  ConnectionId Connect(const Endpoint& endpoint);
  // Pings the connection, and ends it if its peer is silent for that long.
  void Watch(ConnectionId connection, Duration silence_max);
  // A connection that has ended drops the message.
  void Send(ConnectionId connection, Message message);
  void SendToAll(const Message& message);
  void Close(ConnectionId connection);
  void CloseAll();

  bool wants_turn() const;
  // Whether all that was sent has left this process.
  bool flushed() const;

  void OnAccepted(ConnectionId connection) override { links_.try_emplace(connection); }
  void OnFrame(ConnectionId connection, Frame frame) override;
  void OnClosed(ConnectionId connection, const Status& reason) override;
  void OnTick(Duration elapsed) override;
  void OnTurnEnd() override;

 private:
  struct Link {
    MessageReader reader;
    std::multimap<int, Message, std::greater<>> unsent;  // By priority, and then in order.
    Duration heard{};
    Duration silence_max{};  // Zero unless it is watched.
  };

  bool HasRoom(ConnectionId connection) const;
  void CopyPayload(ConnectionId connection, OutFrame& frame);
  void Drop(ConnectionId connection, const Status& reason);

  Network& network_;
  Owner& owner_;
  std::map<ConnectionId, Link> links_;
  std::set<ConnectionId> with_unsent_;
  std::vector<Message> to_self_;
  Duration now_{};
  Duration next_ping_{};
};

}  // namespace cr::pslite
