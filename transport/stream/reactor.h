#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "core/base/status.h"
#include "core/base/types.h"
#include "transport/stream/address.h"
#include "transport/stream/stream.h"

namespace cr::transport {

// Waits for descriptors: Boost.Asio, kept out of every other file. Used by one thread at a time,
// except for Wake. It must outlive the watchers and streams that use it.
class Reactor {
 public:
  class Watcher {
   public:
    virtual ~Watcher() = default;
    // Asks for one call once the descriptor is readable, as it may be already. May be repeated.
    virtual void Arm() = 0;
  };

  // A source of events that is cheaper to look at than to be woken by. Both calls say whether they
  // found an event, and neither may add or remove a source.
  class Polled {
   public:
    virtual ~Polled() = default;
    virtual bool Poll() = 0;
    // Polling ends: from now on an event has to show on a watched descriptor.
    virtual bool StopPolling() = 0;
  };

  static Result<std::unique_ptr<Reactor>> Create();
  virtual ~Reactor() = default;

  // Waits for the first event, at most `wait_max`, and makes the calls for all that are ready.
  // Those should only take note, so that this ends however busy the peers are. While events
  // follow each other closely it polls for a moment before it sleeps.
  virtual void Wait(Duration wait_max) = 0;
  // Thread-safe. Makes the current or the next Wait return at once.
  virtual void Wake() = 0;

  // The descriptor stays the caller's, and must outlive the Watcher.
  virtual Result<std::unique_ptr<Watcher>> Watch(int descriptor,
                                                 std::function<void()> on_readable) = 0;
  // Polls `source` in every Wait, until the first that sleeps. It must be forgotten before it is
  // destroyed, unless it has been told to stop.
  virtual void StartPolling(Polled& source) = 0;
  virtual void Forget(Polled& source) = 0;
};

// Takes over a TCP socket. Given `peer`, connects to it when first watched.
std::unique_ptr<Stream> MakeTcpStream(int socket, const std::optional<SocketAddress>& peer);

}  // namespace cr::transport
