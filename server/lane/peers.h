#pragma once

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "core/map/cluster_map.h"
#include "replication/message.h"

namespace cr::server {

// A lane's connections with the lanes of other servers. Messages down a chain go on a connection
// that this lane makes, and messages up a chain go back on the connection that the other lane made.
// So when a connection breaks, only one side has to start over.
class Peers {
 public:
  class Sink {
   public:
    virtual ~Sink() = default;
    virtual Status OnChainMessage(ServerId from, ArcId arc, replication::Message message) = 0;
    // Messages that were sent down to that lane before this call may be lost.
    virtual void OnLinkReset(ServerId server, std::uint32_t lane) = 0;
    // Closes the connection, and calls Peers::OnClosed.
    virtual void Disconnect(ConnectionId connection) = 0;
  };

  Peers(Network& network, const ClusterMap& map, DiskId disk, std::uint32_t lane,
        std::size_t fragment_bytes, Sink& sink);
  ~Peers();

  // Adds the message to a batch that Flush sends. With no connection, the message is dropped.
  void Send(ServerId to, ArcId arc, const replication::Message& message);
  void Flush();

  // Another server has said Hello on a connection that it made.
  void Accept(ConnectionId connection, ServerId server, std::uint32_t lane);
  bool Has(ConnectionId connection) const { return by_connection_.contains(connection); }
  // A frame of any kind has arrived.
  void OnHeard(ConnectionId connection);
  // A frame has arrived that names no newer map than this lane's.
  void OnConfirmed(ConnectionId connection);
  // Whether that member of the arc's chain has lately shown that it has no newer map. The first
  // call opens a link, whose pings keep the answer fresh.
  bool Confirms(ServerId server, ArcId arc);
  Status OnBatch(ConnectionId connection, const Frame& frame);
  void OnClosed(ConnectionId connection);
  // Closes the outgoing connections. Nothing more is sent on any connection.
  void Shut();

  void OnServerChanged(ServerId server);
  void OnTick(Duration elapsed);

  // Servers that are up in the map, but have not answered for the failure timeout.
  std::vector<ServerId> Unreachable() const;

 private:
  using Address = std::pair<ServerId, std::uint32_t>;
  struct Link;
  struct Scratch;

  Link& LinkTo(const Address& address);
  void Connect(Link& link);
  void SendBatch(Link& link);

  Network& network_;
  const ClusterMap& map_;
  const DiskId disk_;
  const std::uint32_t lane_;
  const std::size_t fragment_bytes_;
  Sink& sink_;
  std::map<Address, std::unique_ptr<Link>> outgoing_;
  std::map<Address, std::unique_ptr<Link>> incoming_;
  std::map<ConnectionId, Link*> by_connection_;
  std::unique_ptr<Scratch> scratch_;
  bool shut_ = false;
};

}  // namespace cr::server
