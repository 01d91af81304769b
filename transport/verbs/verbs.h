#pragma once

#include <memory>

#include "core/base/status.h"
#include "transport/stream/address.h"
#include "transport/stream/reactor.h"
#include "transport/stream/stream.h"

namespace cr::transport {

// One loop's use of the machine's RDMA devices. Streams do not depend on it, and may move to other
// loops.
class Verbs {
 public:
  // Loads rdma-core. Fails with the reason if that is absent or finds no device.
  static Result<std::unique_ptr<Verbs>> Open(Reactor& reactor);
  virtual ~Verbs() = default;

  virtual Result<std::unique_ptr<Stream>> Dial(const SocketAddress& peer) = 0;
  // Fails with kUnavailable if the port is in use, and with kFailedPrecondition if the address is
  // on no RDMA device.
  virtual Result<std::unique_ptr<Acceptor>> Listen(const SocketAddress& address) = 0;
};

}  // namespace cr::transport
