#pragma once

#include <sys/types.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "core/base/bytes.h"
#include "core/base/status.h"
#include "transport/stream/send_queue.h"

namespace cr::transport {

class Reactor;

// The same at both ends of one encrypted stream, and on no other. Zeros where there is no
// encryption.
using ChannelBinding = std::array<std::uint8_t, 32>;

// Ordered bytes in both directions: all that TCP and verbs have to provide, and what TLS wraps. No
// call blocks. One that is still connecting takes and gives nothing.
class Stream {
 public:
  virtual ~Stream() = default;

  // From now on `on_ready` is called when Read or Write may get further; it should only take
  // note. Needed before any call below.
  virtual void Watch(Reactor& reactor, std::function<void()> on_ready) = 0;
  // Lets go of the reactor, so that the stream can move to another thread. Only straight after a
  // Read that gave something.
  virtual void Unwatch() = 0;
  // Asks for one call of `on_ready`, once Read and TakeFrame have given nothing.
  virtual void Arm() = 0;

  // Zero if nothing has arrived. Every failure of the stream, and its orderly end, shows here,
  // after all the bytes that came before it.
  virtual Result<std::size_t> Read(std::span<std::byte> space) = 0;
  // A stream may bring in a bulk frame whole, in memory of its own; Read gives nothing while one is
  // next. For when Read has given nothing, and only once the handshake has passed. May be empty.
  virtual Bytes TakeFrame() { return {}; }
  // Takes what it can from the front, and says how much. After zero, `on_ready` follows.
  virtual std::size_t Write(const SendQueue& queue) = 0;
  // Tells the peer that nothing more will be written. May be repeated.
  virtual void Shutdown() = 0;
  // Whether all that was written has reached the peer's machine.
  virtual bool Delivered() = 0;

  // These three only once Read has given something.
  virtual ChannelBinding binding() const { return {}; }
  // The user whose process is the other end, where that is known: see
  // transport/stream/socket_owner.h.
  virtual Result<std::optional<uid_t>> PeerUser() const { return std::nullopt; }
  // From now on neither end reaches into the other's memory.
  virtual void ForbidLoans() {}

  // Whether Read has failed because the two ends came to no terms, in words that read on from the
  // peer's name. Later Reads give nothing until the peer has closed, so that it can learn why.
  virtual bool refused() const { return false; }
  virtual bool verbs() const = 0;
};

struct Accepted {
  std::unique_ptr<Stream> stream;  // Null if nobody waits.
  std::string peer;
};

class Acceptor {
 public:
  virtual ~Acceptor() = default;

  // Readable when Accept may have something.
  virtual int descriptor() const = 0;
  // A failure may pass.
  virtual Result<Accepted> Accept() = 0;
};

}  // namespace cr::transport
