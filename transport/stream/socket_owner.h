#pragma once

#include <sys/types.h>

#include <optional>

#include "core/base/status.h"

namespace cr::transport {

// The user who owns the other end of a TCP connection over loopback, once that end has sent
// something. Empty if the connection is not over loopback, or the kernel does not say, as when the
// port is forwarded by NAT. Fails if the other end has closed, since it then has no owner.
Result<std::optional<uid_t>> OwnerOfOtherEnd(int socket);

}  // namespace cr::transport
