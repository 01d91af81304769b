#include "core/map/map_follower.h"

#include <vector>

#include "core/base/limits.h"
#include "core/base/probe.h"
#include "core/proto/common.pb.h"
#include "core/proto/map.pb.h"

namespace cr {
namespace {

// An honest peer answers a MapRequest at once, so only what was already in flight is held.
constexpr std::size_t kHeldBytesMax = 1024 * kMiB;
// A read-only peer is never asked, and its frames wait for the map to come from elsewhere.
constexpr std::size_t kReadOnlyHeldBytesMax = 8 * kMiB;

std::size_t SizeOf(const Frame& frame) {
  return sizeof(frame) + frame.header.size() + frame.payload.size();
}

}  // namespace

void MapFollower::OnFrame(ConnectionId connection, Frame frame, bool from_manager) {
  if (frame.type == FrameType::kGoodbye) {
    pb::Goodbye goodbye;
    if (!ParseHeader(frame, goodbye)) goodbye.set_message("the peer's goodbye is malformed");
    network_.Close(connection);
    Forget(connection);
    owner_.OnPeerGone(connection, FailureFromWire(goodbye.code(), goodbye.message()));
  } else if (frame.type == FrameType::kMapRequest) {
    pb::MapRequest request;
    if (!ParseHeader(frame, request) || network_.Backlog(connection) > kHeldBytesMax) {
      Drop(connection, Fail(Code::kInvalidArgument, "a malformed or excessive map request"));
      return;
    }
    cache_.SendSince(MapVersion{request.have()}, connection, network_);
  } else if (frame.type == FrameType::kMapUpdate && frame.read_only) {
    Drop(connection, Fail(Code::kPermissionDenied, "the read-only secret cannot change the map"));
  } else if (frame.type == FrameType::kMapUpdate) {
    if (from_manager) {
      OnUpdate(connection, frame);
    } else if (map().known()) {
      OnPeerUpdate(connection, frame);
    }
  } else if (frame.map_version > map().version || held_.contains(connection)) {
    Hold(connection, std::move(frame));
  } else {
    owner_.OnCurrentFrame(connection, std::move(frame));
  }
}

void MapFollower::OnPeerUpdate(ConnectionId connection, const Frame& frame) {
  pb::MapUpdate update;
  if (ParseHeader(frame, update) && update.version() > Raw(map().version)) {
    if (!owner_.TakesFromPeers(update.run())) return Drop(connection, ForeignMap());
    Reached(Probe::kMapFromPeer);
  }
  OnUpdate(connection, frame);
}

void MapFollower::OnUpdate(ConnectionId connection, const Frame& frame) {
  const Result<MapChanges> changes = cache_.Apply(frame.header);
  if (!changes.ok()) {
    Drop(connection, changes.status());
  } else if (changes->applied) {
    owner_.OnMap(*changes, frame.header);
    Release();
  } else if (frame.map_version > map().version) {
    Ask(connection);
  }
}

void MapFollower::Hold(ConnectionId connection, Frame frame) {
  Held& held = held_[connection];
  const bool read_only = frame.read_only;
  held.bytes += SizeOf(frame);
  held.frames.push_back(std::move(frame));
  if (read_only) {
    if (held.bytes <= kReadOnlyHeldBytesMax) return;
    Drop(connection,
         Fail(Code::kUnavailable,
              "the server is waiting for a newer map; check that it reaches the manager"));
  } else if (held.bytes > kHeldBytesMax) {
    Drop(connection, Fail(Code::kUnavailable, "the peer names a map that it does not send"));
  } else if (!held.asked && map().known()) {
    held.asked = true;
    Ask(connection);
  }
}

void MapFollower::Release() {
  std::vector<ConnectionId> connections;
  connections.reserve(held_.size());
  for (const auto& [connection, held] : held_) connections.push_back(connection);
  for (const ConnectionId connection : connections) {
    // The entry is looked up again for each frame, because the owner may close any connection.
    for (auto found = held_.find(connection); found != held_.end();
         found = held_.find(connection)) {
      Held& held = found->second;
      if (held.frames.front().map_version > map().version) {
        // The answer to a request covers the frames that had arrived by then, so the first of
        // those that are left may be newer than all that was asked for.
        if (!held.frames.front().read_only && !std::exchange(held.asked, true)) Ask(connection);
        break;
      }
      Frame frame = std::move(held.frames.front());
      held.frames.pop_front();
      held.bytes -= SizeOf(frame);
      held.asked = false;
      if (held.frames.empty()) held_.erase(found);
      owner_.OnCurrentFrame(connection, std::move(frame));
    }
  }
}

void MapFollower::Ask(ConnectionId connection) {
  pb::MapRequest request;
  request.set_have(Raw(map().version));
  network_.Send(connection, MakeFrame(FrameType::kMapRequest, map().version, request));
}

void MapFollower::Drop(ConnectionId connection, const Status& reason) {
  SayGoodbye(network_, connection, reason);
  Forget(connection);
  owner_.OnPeerGone(connection, reason);
}

Status ForeignMap() {
  Reached(Probe::kForeignMapRefused);
  return Fail(Code::kUnavailable,
              "the map comes from a manager that the server has not registered with; if that "
              "manager runs on a copy of the folder, use the original");
}

void SayGoodbye(Network& network, ConnectionId connection, const Status& reason) {
  pb::Goodbye goodbye;
  goodbye.set_code(static_cast<std::uint32_t>(reason.code()));
  goodbye.set_message(MessageOf(reason));
  network.Send(connection, MakeFrame(FrameType::kGoodbye, MapVersion{}, goodbye));
  network.Close(connection);
}

}  // namespace cr
