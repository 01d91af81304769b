#pragma once

#include <sys/types.h>

#include <optional>

#include "core/base/status.h"

namespace cr::transport {

// Returns the user who owns the other end of a loopback TCP connection, once that end has sent
// something. Returns nothing if the connection is not over loopback, or if the kernel does not say,
// as when the port is forwarded by NAT. Fails if the other end has closed, since it then has no
// owner.
Result<std::optional<uid_t>> OwnerOfOtherEnd(int socket);

}  // namespace cr::transport
