#pragma once

#include "server/frontend/requests.h"
#include "server/lane/arc_table.h"
#include "server/lane/manager_link.h"
#include "server/lane/peers.h"

namespace cr::server {

// Passes each decoded slice to the head of its arc, or answers NOT_HEAD. A pull with a max_age goes
// to the arc's ReplicaReader instead, which makes its own checks.
//
// A head that is cut off may have been deposed without knowing it, and would then serve ever older
// rows. So a read is passed on only if the manager, or else every other member of the chain, has
// lately shown that it knows of no later chain. A write needs no such check, since a deposed head
// cannot commit it.
class SliceRouter final : public Requests::Sink {
 public:
  SliceRouter(const ClusterMap& map, const Member& self, const ArcTable& arcs,
              const ManagerLink& manager, Peers& peers, Replies& replies,
              std::function<Duration()> elapsed)
      : map_(map),
        self_(self),
        arcs_(arcs),
        manager_(manager),
        peers_(peers),
        replies_(replies),
        elapsed_(std::move(elapsed)) {}

  ArcState* LedState(ArcId id) override;
  ArcState* InSyncState(ArcId id) override;
  Duration Elapsed() const override { return elapsed_(); }
  void OnWrite(ArcId arc, Write write) override;
  void OnRead(ArcId arc, Read read) override;
  void OnVerify(ArcId arc, const Origin& origin) override;

  // Starts asking the other members as soon as the manager falls silent. The connections take a
  // moment to make, and reads would fail meanwhile if they were made only when needed.
  void OnTick();

 private:
  // Returns null, and answers the slice, if this server does not lead the arc.
  Head* HeadOrRedirect(ArcId id, const Origin& origin);
  // Whether every other member has lately shown that it knows of no later chain. That suffices,
  // because any later head is one of those members.
  bool ChainConfirms(ArcId arc);

  const ClusterMap& map_;
  const Member& self_;
  const ArcTable& arcs_;
  const ManagerLink& manager_;
  Peers& peers_;
  Replies& replies_;
  const std::function<Duration()> elapsed_;
};

}  // namespace cr::server
