#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>
#include <vector>

#include "core/base/network.h"

// The messages between the nodes of a ps-lite job.
namespace cr::pslite {

// Wire values: add at the end.
enum class Kind : std::int32_t {
  // Between any two nodes.
  kPing,
  kHello,  // The sender is `node`. It precedes a connection's requests.
  kRequest,
  kResponse,
  kPairsRequest,
  kPairsResponse,
  kFlush,  // Asks for a kDone with the same `timestamp`.
  kDone,
  kBye,    // The sender has finalized.
  kAbort,  // The job has failed, for the reason in the text.

  // To the scheduler.
  kJoin,        // Takes a seat of the role `head`. The text is a JoinText.
  kBarrier,     // Of the group `head`. It is answered with a kDone.
  kLost,        // The connection to `node` has ended, for the reason in the text.
  kDeclare,     // A server's table rule for `app`, or no text for a handler.
  kOwnHandler,  // The server has a handler of the program's own.
  kAsk,         // A worker needs the verdict on `app`.
  kFinalizing,  // The sender will declare nothing more, and has closed its tables.

  // From the scheduler.
  kRoster,      // The receiver is `node`. The text has a line for each node.
  kGone,        // `node` has died, if `head` is 1, or else has finalized.
  kHostServer,  // Start a Chainring server. The text is the job's id and the manager's address.
  kVerdict,     // On `app`: the manager's address and the rule, or no text for handlers.
};

// Messages with these priorities pass all others on their connection, or none.
inline constexpr std::int32_t kFirst = std::numeric_limits<std::int32_t>::max();
inline constexpr std::int32_t kLast = std::numeric_limits<std::int32_t>::min();

struct Header {
  Kind kind = Kind::kPing;
  std::int32_t node = 0;
  std::int32_t app = 0;
  std::int32_t customer = 0;  // These two are the requester's.
  std::int32_t timestamp = 0;
  std::int32_t head = 0;  // Also a push's or a pull's `cmd`.
  std::int32_t priority = 0;
  std::uint16_t push = 0;
  std::uint16_t pull = 0;
};

struct Message {
  std::string_view text() const { return values.text(); }

  Header header;
  Bytes values;  // Or text. The sender may still be able to write to these and to `keys`.
  Bytes keys;
  Bytes lens;
};

inline Message WithText(Header header, std::string_view text) {
  return {header, Bytes::Copy(text)};
}

// A message of any size, as frames that refer to its arrays. They must be sent in a row.
std::vector<OutFrame> FramesOf(const Message& message);

// Turns the frames of one connection back into messages.
class MessageReader {
 public:
  // Returns nothing if more frames are needed. After a failure, close the connection.
  Result<std::optional<Message>> Add(const Frame& frame);

 private:
  struct Envelope {
    Header header;
    std::uint64_t value_bytes = 0;
    std::uint64_t keys = 0;
    std::uint64_t lens = 0;

    std::size_t payload_bytes() const;
  };
  friend std::vector<OutFrame> FramesOf(const Message& message);

  Message Open(const Bytes& payload) const;

  Envelope envelope_;
  Buffer partial_;
  std::size_t filled_ = 0;
};

}  // namespace cr::pslite
