#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "transport/event_loop.h"

namespace cr::transport {

// Takes the peers of one Acceptor through their handshakes, and hands each to its lane. It runs in
// the turns of the first lane, and takes only a small share of each turn, however many peers
// connect.
class HandshakeAcceptor final : public EventLoop::TurnHook {
 public:
  struct PendingLimits {
    std::size_t pending_max;  // How many peers may be in their handshake at once.
    Duration stall_max;       // How long a peer may stall while others wait for its place.
  };
  // Counts the connections that the acceptors of one Listener have admitted. Each connection holds
  // a reference to the token.
  struct ConnectionQuota {
    std::shared_ptr<const void> token = std::make_shared<char>();
    std::uint32_t most = 0;

    std::uint32_t taken() const { return static_cast<std::uint32_t>(token.use_count() - 1); }
  };

  // `quota` must outlive the acceptor. Peers must have `user_secret`, unless that is empty.
  HandshakeAcceptor(std::unique_ptr<Acceptor> acceptor, std::vector<EventLoop*> lanes,
                    PendingLimits limits, const ConnectionQuota& quota, std::string user_secret);
  ~HandshakeAcceptor() override;

  Status Open();
  void OnTurn() override;

 private:
  struct PendingPeer;
  using PeerIterator = std::list<PendingPeer>::iterator;
  struct PendingPeer {
    Connection connection;
    Duration since;
    Duration queued_time{};  // How long the peer has waited for this process.
    Duration ready_since{};
    bool ready = false;              // Whether the peer is in ready_.
    std::unique_ptr<Stream> shared;  // The stream to move to, if the handshake agrees on one.
  };

  void AcceptPeers();
  void Add(Accepted accepted);
  // Drops the oldest pending peer if it has stalled for too long, and returns whether it did.
  bool EvictStalledPeer();
  void MarkReady(PeerIterator peer);
  // Advances the handshake. Returns true once the connection is handed over or is to be dropped.
  bool Serve(PendingPeer& peer);
  void Remove(PeerIterator peer);
  void LogThrottled(const std::string& line);

  std::unique_ptr<Acceptor> acceptor_;
  std::unique_ptr<Reactor::Watcher> watcher_;
  std::vector<EventLoop*> lanes_;
  EventLoop& first_lane_;
  PendingLimits limits_;
  const ConnectionQuota& quota_;
  std::string user_secret_;
  std::list<PendingPeer> pending_;  // The oldest comes first.
  std::list<PeerIterator> ready_;
  bool acceptable_ = false;
  Duration paused_until_{};
  Duration quiet_until_{};
};

}  // namespace cr::transport
