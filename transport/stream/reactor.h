#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "core/base/status.h"
#include "core/base/types.h"
#include "transport/stream/address.h"
#include "transport/stream/stream.h"

namespace cr::transport {

// Waits for descriptors. It wraps Boost.Asio, which no other file includes. One thread at a time
// may use it, except for Wake. It must outlive the watchers and streams that use it.
class Reactor {
 public:
  class Watcher {
   public:
    virtual ~Watcher() = default;
    // Asks for one call once the descriptor is readable, as it may be already. Arming twice is
    // harmless.
    virtual void Arm() = 0;
  };

  // A source of events that is cheaper to poll than to be woken by. Both calls return whether they
  // found an event, and neither may add or remove a source.
  class Polled {
   public:
    virtual ~Polled() = default;
    virtual bool Poll() = 0;
    // Ends polling. From now on the source must signal its events on a watched descriptor.
    virtual bool StopPolling() = 0;
  };

  static Result<std::unique_ptr<Reactor>> Create();
  virtual ~Reactor() = default;

  // Waits for the first event, at most `wait_max`, and makes the calls for all that are ready. The
  // callbacks should only set a flag, so that Wait returns however busy the peers are. While events
  // follow each other closely, Wait polls for a moment before it sleeps.
  virtual void Wait(Duration wait_max) = 0;
  // Thread-safe. Makes the current or the next Wait return at once.
  virtual void Wake() = 0;

  // The caller still owns the descriptor, which must outlive the Watcher.
  virtual Result<std::unique_ptr<Watcher>> Watch(int descriptor,
                                                 std::function<void()> on_readable) = 0;
  // Polls `source` in every Wait, until the first Wait that sleeps. Call Forget before destroying a
  // source, unless its StopPolling has been called.
  virtual void StartPolling(Polled& source) = 0;
  virtual void Forget(Polled& source) = 0;
};

// Takes over a TCP socket, or a connected Unix one. Given `peer`, the stream connects to it when
// first watched.
std::unique_ptr<Stream> MakeTcpStream(int socket, const std::optional<SocketAddress>& peer);

}  // namespace cr::transport
