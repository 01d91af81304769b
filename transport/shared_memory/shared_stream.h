#pragma once

#include <memory>

#include "transport/shared_memory/descriptor.h"
#include "transport/shared_memory/region.h"
#include "transport/stream/stream.h"

namespace cr::transport::shared_memory {

// Returns a stream through `region`. `socket` is a Unix socket to the peer, which carries only
// wake-ups, and whose end tells that the peer has closed or died.
std::unique_ptr<Stream> MakeSharedStream(const std::shared_ptr<Region>& region, Side side,
                                         Descriptor socket);

}  // namespace cr::transport::shared_memory
