#pragma once

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "core/map/cluster_map.h"
#include "replication/message.h"

namespace cr::server {

// A lane's connections with the lanes of other servers. Messages down a chain go on a connection
// that this lane makes, and those up a chain go back on the one that the other lane made. So when
// one breaks, just one side has to start over.
class Peers {
 public:
  class Sink {
   public:
    virtual ~Sink() = default;
    virtual Status OnChainMessage(ServerId from, ArcId arc, replication::Message message) = 0;
    // What was sent down to that lane before now may be lost.
    virtual void OnLinkReset(ServerId server, std::uint32_t lane) = 0;
    // Closes it, and calls Peers::OnClosed.
    virtual void Disconnect(ConnectionId connection) = 0;
  };

  Peers(Network& network, const ClusterMap& map, DiskId disk, std::uint32_t lane,
        std::size_t fragment_bytes, Sink& sink);
  ~Peers();

  // Batched until Flush. Dropped while there is no connection.
  void Send(ServerId to, ArcId arc, const replication::Message& message);
  void Flush();

  // A server's Hello on a connection that it made.
  void Accept(ConnectionId connection, ServerId server, std::uint32_t lane);
  bool Has(ConnectionId connection) const { return by_connection_.contains(connection); }
  // Any frame at all came.
  void OnHeard(ConnectionId connection);
  // A frame came that names no newer map than ours.
  void OnConfirmed(ConnectionId connection);
  // Whether that member of the arc's chain has lately shown that it has no newer map. Keeps asking
  // it from now on.
  bool Confirms(ServerId server, ArcId arc);
  Status OnBatch(ConnectionId connection, const Frame& frame);
  void OnClosed(ConnectionId connection);
  // Closes the connections made here. Nothing more is sent on any.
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
  std::map<Address, std::unique_ptr<Link>> made_;
  std::map<Address, std::unique_ptr<Link>> accepted_;
  std::map<ConnectionId, Link*> by_connection_;
  std::unique_ptr<Scratch> scratch_;
  bool shut_ = false;
};

}  // namespace cr::server
