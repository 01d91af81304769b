#include "server/lane/peers.h"

#include <algorithm>

#include "core/base/limits.h"
#include "core/base/probe.h"
#include "core/proto/chain.pb.h"
#include "core/proto/common.pb.h"
#include "replication/codec.h"

namespace cr::server {
namespace {

constexpr Duration kReconnectPauseMax = 2 * kPingInterval;
constexpr std::size_t kBodyBytesMax = std::size_t{64} * 1024 * kMiB;

Status Malformed() {
  return Fail(Code::kInvalidArgument, "a batch of chain messages is malformed");
}

}  // namespace

struct Peers::Link {
  Address address;
  bool outgoing = false;
  ConnectionId connection{};

  pb::ChainBatch batch;
  std::vector<Bytes> payload;
  std::size_t payload_bytes = 0;

  std::vector<Bytes> fragments;  // The parts so far of the body that is arriving.
  std::size_t fragment_bytes = 0;

  // The rest applies only to outgoing links.
  Incarnation incarnation{};
  bool up = true;
  Duration silent{};             // Since the last frame, over any number of connections.
  Duration connection_silent{};  // Or, with no connection, since the last one closed.
  Duration since_ping{};
  std::optional<Duration> since_confirmed;
};

struct Peers::Scratch {
  pb::ChainMessage header;
  pb::ChainBatch received;
  std::vector<ConnectionId> unflushed;
};

Peers::Peers(Network& network, const ClusterMap& map, DiskId disk, std::uint32_t lane,
             std::size_t fragment_bytes, Sink& sink)
    : network_(network),
      map_(map),
      disk_(disk),
      lane_(lane),
      fragment_bytes_(fragment_bytes),
      sink_(sink),
      scratch_(std::make_unique<Scratch>()) {}

Peers::~Peers() = default;

void Peers::Send(ServerId to, ArcId arc, const replication::Message& message) {
  const ServerInfo* server = map_.Find(to);
  if (server == nullptr || shut_) return;
  const Address address{to, server->LaneOf(arc)};
  const bool up = DirectionOf(message) == replication::Direction::kUp;
  const auto accepted = up ? incoming_.find(address) : incoming_.end();
  if (up && accepted == incoming_.end()) return;
  Link& link = up ? *accepted->second : LinkTo(address);
  if (link.connection == ConnectionId{}) return;

  if (link.batch.messages_size() == 0) scratch_->unflushed.push_back(link.connection);
  const Bytes body = replication::Encode(message, scratch_->header);
  std::size_t offset = 0;
  do {
    if (link.payload_bytes >= kPayloadBytesTarget ||
        link.batch.messages_size() >= kItemsPerFrameMax) {
      SendBatch(link);
    }
    const std::size_t size = std::min(body.size() - offset, fragment_bytes_);
    pb::ChainMessage& out = *link.batch.add_messages();
    out = scratch_->header;
    out.set_arc(Raw(arc));
    if (size == 0) break;
    Bytes fragment = body.Slice(offset, size);
    offset += size;
    out.set_payload_bytes(static_cast<std::uint32_t>(size));
    out.set_more(offset < body.size());
    link.payload_bytes += size;
    if (link.payload.empty() || !link.payload.back().Absorb(fragment))
      link.payload.push_back(std::move(fragment));
  } while (offset < body.size());
}

void Peers::Flush() {
  for (const ConnectionId connection : scratch_->unflushed) {
    const auto open = by_connection_.find(connection);
    if (open != by_connection_.end()) SendBatch(*open->second);
  }
  scratch_->unflushed.clear();
}

void Peers::SendBatch(Link& link) {
  OutFrame frame =
      MakeFrame(FrameType::kChain, map_.version, link.batch, std::exchange(link.payload, {}));
  frame.payload_has_checksums = true;
  network_.Send(link.connection, std::move(frame));
  link.batch.Clear();
  link.payload_bytes = 0;
}

Peers::Link& Peers::LinkTo(const Address& address) {
  std::unique_ptr<Link>& link = outgoing_[address];
  if (link == nullptr) {
    const ServerInfo& server = *map_.Find(address.first);
    link = std::make_unique<Link>(Link{address, true});
    link->incarnation = server.incarnation;
    link->up = server.up;
    Connect(*link);
  }
  return *link;
}

void Peers::OnConfirmed(ConnectionId connection) {
  const auto found = by_connection_.find(connection);
  if (found != by_connection_.end()) found->second->since_confirmed = Duration{};
}

bool Peers::Confirms(ServerId server, ArcId arc) {
  if (shut_) return false;
  const std::optional<Duration> since =
      LinkTo({server, map_.Find(server)->LaneOf(arc)}).since_confirmed;
  return since && *since < map_.settings().failure_timeout;
}

void Peers::Connect(Link& link) {
  link.connection =
      network_.Connect(map_.Find(link.address.first)->EndpointOf(link.address.second));
  link.connection_silent = {};
  by_connection_[link.connection] = &link;
  pb::Hello hello;
  hello.set_cluster(Raw(map_.cluster));
  hello.set_server(Raw(map_.ServerWithDisk(disk_)));
  hello.set_lane(lane_);
  hello.set_run(map_.run());
  hello.set_to_server(Raw(link.address.first));
  network_.Send(link.connection, MakeFrame(FrameType::kHello, map_.version, hello));
}

void Peers::Accept(ConnectionId connection, ServerId server, std::uint32_t lane) {
  const Address address{server, lane};
  // The peer has given up its old connection. Messages still in flight on that connection must not
  // mix with those on the new one.
  if (const auto old = incoming_.find(address); old != incoming_.end()) {
    sink_.Disconnect(old->second->connection);
  }
  auto& link = incoming_[address] = std::make_unique<Link>(Link{address, false, connection});
  by_connection_[connection] = link.get();
}

void Peers::OnHeard(ConnectionId connection) {
  const auto found = by_connection_.find(connection);
  if (found != by_connection_.end()) found->second->silent = found->second->connection_silent = {};
}

Status Peers::OnBatch(ConnectionId connection, const Frame& frame) {
  Link& link = *by_connection_.at(connection);
  if (!ParseHeader(frame, scratch_->received)) return Malformed();
  std::size_t offset = 0;
  for (const pb::ChainMessage& in : scratch_->received.messages()) {
    const std::size_t size = in.payload_bytes();
    if (size % kAlignment != 0 || size > frame.payload.size() - offset ||
        in.arc() >= map_.settings().arcs) {
      return Malformed();
    }
    Bytes body = size == 0 ? Bytes() : frame.payload.Slice(offset, size);
    offset += size;
    if (in.more() || !link.fragments.empty()) {
      link.fragment_bytes += size;
      if (size == 0 || link.fragment_bytes > kBodyBytesMax) return Malformed();
      link.fragments.push_back(std::move(body));
      if (in.more()) continue;
      Reached(Probe::kDeltaInFragments);
      body = Bytes::Join(std::exchange(link.fragments, {}));
      link.fragment_bytes = 0;
    }
    Result<replication::Message> message = replication::Decode(in, std::move(body));
    if (!message.ok()) return message.status();
    if ((DirectionOf(*message) == replication::Direction::kUp) != link.outgoing) return Malformed();
    CR_RETURN_IF_ERROR(
        sink_.OnChainMessage(link.address.first, ArcId{in.arc()}, *std::move(message)));
  }
  return Ok();
}

void Peers::OnClosed(ConnectionId connection) {
  const auto entry = by_connection_.extract(connection);
  if (!entry) return;
  Link& link = *entry.mapped();
  if (!link.outgoing) {
    incoming_.erase(Address(link.address));
    return;
  }
  Link fresh{link.address, true};
  fresh.incarnation = link.incarnation;
  fresh.up = link.up;
  fresh.silent = link.silent;
  fresh.since_confirmed = link.since_confirmed;
  link = std::move(fresh);
}

void Peers::Shut() {
  shut_ = true;
  for (const auto& [address, link] : outgoing_) {
    if (link->connection != ConnectionId{}) sink_.Disconnect(link->connection);
  }
}

void Peers::OnServerChanged(ServerId id) {
  const ServerInfo* server = map_.Find(id);
  for (auto entry = outgoing_.lower_bound({id, 0});
       entry != outgoing_.end() && entry->first.first == id;) {
    Link& link = *entry->second;
    if (server == nullptr || server->incarnation != link.incarnation) {
      if (link.connection != ConnectionId{}) sink_.Disconnect(link.connection);
      entry = outgoing_.erase(entry);
      continue;
    }
    // Silence from while the server was down must not make it a suspect once it is up again.
    if (!std::exchange(link.up, server->up)) link.silent = {};
    ++entry;
  }
}

void Peers::OnTick(Duration elapsed) {
  std::vector<Address> reset;
  for (auto& [address, link] : outgoing_) {
    link->silent += elapsed;
    link->connection_silent += elapsed;
    link->since_ping += elapsed;
    if (link->since_confirmed) *link->since_confirmed += elapsed;
    if (link->connection == ConnectionId{}) {
      // A link reconnects at once after a single break, and ever less often while the peer stays
      // away.
      if (link->connection_silent < std::min(link->silent / 4, kReconnectPauseMax)) continue;
      Connect(*link);
      reset.push_back(address);
    } else if (link->connection_silent > map_.settings().failure_timeout) {
      // TCP would back off for ever longer, and so be late to notice when a partition heals.
      sink_.Disconnect(link->connection);
      continue;
    } else if (link->since_ping < kPingInterval) {
      continue;
    }
    link->since_ping = {};
    network_.Send(link->connection, {FrameType::kPing, map_.version});
  }
  for (const auto& [server, lane] : reset) sink_.OnLinkReset(server, lane);
}

std::vector<ServerId> Peers::Unreachable() const {
  std::vector<ServerId> servers;
  for (const auto& [address, link] : outgoing_) {
    if (!link->up || link->silent <= map_.settings().failure_timeout) continue;
    if (servers.empty() || servers.back() != address.first) servers.push_back(address.first);
  }
  return servers;
}

}  // namespace cr::server
