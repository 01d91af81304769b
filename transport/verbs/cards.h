#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/base/status.h"
#include "transport/stream/address.h"
#include "transport/verbs/library.h"

// The ways in which RDMA cards differ from each other.
namespace cr::transport {

// AWS EFA has neither reliable connections nor a connection manager.
bool IsEfa(const ibv_device& device);
bool IsIwarp(const ibv_device& device);

// Whether frames may be lent and fetched through this device. If not, they all go by SEND.
bool SupportsLoans(ibv_context& device);

// iWARP runs over the host's TCP ports, so it cannot share a number with the TCP listener. Returns
// the address that it uses instead. Both ends of a connection are iWARP, and so apply the same
// rule.
SocketAddress IwarpAddress(const SocketAddress& tcp);

// Returns CHAINRING_RDMA_TOS, by which a RoCE network chooses a traffic class, if it is set.
Result<std::optional<std::uint8_t>> TypeOfService();
// Call this before the id resolves its route or listens.
Status ApplyTypeOfService(rdma_cm_id& id);

// Asks for inline sends, and goes without where the device refuses. Sets `shape.cap` to what was
// granted. Returns an errno, or zero.
int CreateQueuePair(rdma_cm_id& id, ibv_pd& domain, ibv_qp_init_attr& shape);

// Registers memory under `address`, with relaxed ordering unless the device refuses that. This is
// safe because received bytes are only read after their completion. On failure, errno is set.
VerbsPtr<ibv_mr> RegisterMemory(ibv_pd& domain, void* memory, std::size_t size,
                                std::uint64_t address, int access);

}  // namespace cr::transport
