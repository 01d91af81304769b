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
class SharedPayloads;

// A value that is the same at both ends of one encrypted stream, and on no other stream. It is all
// zeros without encryption.
using ChannelBinding = std::array<std::uint8_t, 32>;

// Carries ordered bytes in both directions. TCP, verbs and shared memory implement this, and TLS
// wraps it. No call blocks. A stream that is still connecting reads and writes nothing.
class Stream {
 public:
  virtual ~Stream() = default;

  // From now on `on_ready` is called when Read or Write may make progress; it should only set a
  // flag. Watch must come before any call below.
  virtual void Watch(Reactor& reactor, std::function<void()> on_ready) = 0;
  // Detaches from the reactor, so that the stream can move to another thread. Call this only
  // straight after a Read that returned bytes.
  virtual void Unwatch() = 0;
  // Asks for one call of `on_ready`. Call this once Read and TakeFrame have returned nothing.
  virtual void Arm() = 0;

  // Returns zero if nothing has arrived. Every failure of the stream, and its orderly end, is
  // reported here, after all the bytes that came before it.
  virtual Result<std::size_t> Read(std::span<std::byte> space) = 0;
  // Returns a bulk frame that arrived in memory of its own, or no bytes. Read returns nothing while
  // such a frame is next. Call this when Read has returned nothing, and only after the handshake.
  virtual Bytes TakeFrame() { return {}; }
  // Writes what it can from the front of `queue`, and returns how much. If that is zero, `on_ready`
  // is called when writing may resume.
  virtual std::size_t Write(const SendQueue& queue) = 0;
  // Tells the peer that nothing more will be written. Calling it twice is harmless.
  virtual void Shutdown() = 0;
  // Whether all that was written has reached the peer's machine.
  virtual bool Delivered() = 0;

  // binding, PeerUser and ForbidLoans may be called only once Read has returned bytes.
  virtual ChannelBinding binding() const { return {}; }
  // Returns the user of the process at the other end, if known: see
  // transport/stream/socket_owner.h.
  virtual Result<std::optional<uid_t>> PeerUser() const { return std::nullopt; }
  // From now on neither end may read the other's memory.
  virtual void ForbidLoans() {}

  // Whether Read has failed because the negotiation did. That error's message is to follow the
  // peer's name. Later Reads return nothing until the peer has closed, so that it can learn the
  // reason.
  virtual bool refused() const { return false; }
  virtual bool verbs() const = 0;
  // Returns the TCP socket that carries the stream, or -1.
  virtual int tcp_socket() const { return -1; }
  // Whether no damage on the way can go unnoticed, so that frames need no checksum of their bodies.
  virtual bool protects_bytes() const { return false; }
  // Returns null unless the two ends share memory.
  virtual SharedPayloads* shared_payloads() { return nullptr; }
};

struct Accepted {
  std::unique_ptr<Stream> stream;  // Null if no peer is waiting.
  std::string peer;
};

class Acceptor {
 public:
  virtual ~Acceptor() = default;

  // The descriptor is readable when Accept may have a peer.
  virtual int descriptor() const = 0;
  // A failure may be transient.
  virtual Result<Accepted> Accept() = 0;
};

}  // namespace cr::transport
