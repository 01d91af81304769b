#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/status.h"
#include "core/base/types.h"

namespace cr {

// Says which message of core/proto/ a frame's header holds. Wire values: never renumber.
enum class FrameType : std::uint16_t {
  // On any connection; common.proto.
  kGoodbye = 1,
  kPing = 2,
  kPong = 3,
  kMapRequest = 4,
  kMapUpdate = 5,  // map.proto
  kHello = 6,
  // Worker and server; data.proto.
  kPush = 16,
  kPull = 17,
  kQuery = 18,
  kReply = 19,
  // Server and server; chain.proto.
  kChain = 32,
  // Server or client, and manager; manager.proto.
  kRegister = 48,
  kHeartbeat = 49,
  kPoll = 50,
  kRequest = 51,
  kResponse = 52,
};

// A frame to send. The payload is its pieces, one after the other.
struct OutFrame {
  FrameType type{};
  MapVersion map_version{};  // The sender's map when it made the frame.
  std::string header;
  std::vector<Bytes> payload;
  // The header holds checksums of the entire payload, so the frame's own covers only the header.
  bool payload_has_checksums = false;
};

// A received frame. It is complete and its checksum is good, but nothing else has been checked.
struct Frame {
  FrameType type{};
  MapVersion map_version{};
  Bytes header;
  Bytes payload;  // Starts at a multiple of kAlignment.
  // The sender holds only the read-only secret. It may read, and nothing that it says is trusted.
  bool read_only = false;
  // The payload lies in memory that the sender can still write. Copy sizes, keys and indexes out of
  // it before checking them. Only a kPush or a kReply arrives like this.
  bool payload_is_shared = false;
};

// Each thread of a server runs one event loop, called a lane. All lanes share one address.
struct Endpoint {
  std::string address;  // HOST:PORT or [IPV6]:PORT.
  std::uint32_t lane = 0;
  bool verbs = false;  // Whether the peer also listens for verbs.

  bool operator==(const Endpoint&) const = default;
};

// A Network never reuses an id. Zero means no connection.
enum class ConnectionId : std::uint64_t {};

// A state machine's only way to reach its peers. A Network is called only on the thread that drives
// its Node, and none of its methods calls back into the Node.
class Network {
 public:
  virtual ~Network() = default;

  // Frames may be sent at once. Failure arrives as OnClosed.
  virtual ConnectionId Connect(const Endpoint& endpoint) = 0;
  // Frames arrive in order, once each, until the connection ends. A closed connection drops them.
  virtual void Send(ConnectionId connection, OutFrame frame) = 0;
  // Tries briefly to deliver what was sent. The Node hears no more of this connection.
  virtual void Close(ConnectionId connection) = 0;
  // Returns how many of the bytes that were sent have not yet left this process.
  virtual std::size_t Backlog(ConnectionId connection) const = 0;
  // Memory for a payload that will be sent on this connection and no other. The transport may
  // choose memory that it can send with no copy, and that the peer can read and write.
  virtual Buffer AllocatePayload(ConnectionId /*connection*/, std::size_t size) {
    return Buffer(size);
  }
};

// A single-threaded state machine that owns no socket, thread, file or clock. A transport::Loop
// drives it in production and the simulator in tests, in turns: any events, then OnTurnEnd.
class Node {
 public:
  virtual ~Node() = default;

  // A peer has connected to us and passed the handshake.
  virtual void OnAccepted(ConnectionId connection) = 0;
  virtual void OnFrame(ConnectionId connection, Frame frame) = 0;
  // kUnavailable where trying again may help; kUnauthenticated for a wrong or missing secret;
  // kInvalidArgument for a bad address or unknown host; kFailedPrecondition for another protocol
  // version, or for a transport that this connection cannot use.
  virtual void OnClosed(ConnectionId connection, const Status& reason) = 0;
  // Is called about every kTickInterval. `elapsed` is at most kPingInterval, however long the
  // process was held up, so a process that wakes from a freeze does not suspect its peers.
  virtual void OnTick(Duration elapsed) = 0;
  // A Node sends here what it has batched during the turn.
  virtual void OnTurnEnd() = 0;
};

template <typename Message>
OutFrame MakeFrame(FrameType type, MapVersion map_version, const Message& header,
                   std::vector<Bytes> payload = {}) {
  return {type, map_version, header.SerializeAsString(), std::move(payload)};
}

template <typename Message>
[[nodiscard]] bool ParseHeader(const Frame& frame, Message& header) {
  return header.ParseFromArray(frame.header.data(), static_cast<int>(frame.header.size()));
}

}  // namespace cr
