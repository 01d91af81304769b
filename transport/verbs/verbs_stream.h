#pragma once

#include <memory>

#include "core/base/status.h"
#include "transport/stream/address.h"
#include "transport/stream/stream.h"
#include "transport/verbs/library.h"

namespace cr::transport {

Result<std::unique_ptr<Stream>> DialVerbs(const SocketAddress& peer);
// Answers a connection request. Fails if the request had to be rejected.
Result<Accepted> AcceptVerbs(VerbsPtr<rdma_cm_event> request);

}  // namespace cr::transport
