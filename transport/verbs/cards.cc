#include "transport/verbs/cards.h"

#include <absl/strings/numbers.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>

namespace cr::transport {
namespace {

constexpr int kIwarpPortOffset = 10000;

// The drivers of Omni-Path (from Intel and Cornelis) and of VMware's PVRDMA address registered
// memory by its real address, whatever address they are given. The arena's random address is what
// keeps strangers from reading it, so these cards get no arena.
constexpr std::array<std::uint32_t, 3> kVendorsThatIgnoreAddresses{0x1175, 0x434e, 0x15ad};

}  // namespace

// No other driver reports this type of node. The device's name may have been changed by udev.
bool IsEfa(const ibv_device& device) { return device.node_type == IBV_NODE_UNSPECIFIED; }

bool IsIwarp(const ibv_device& device) { return device.transport_type == IBV_TRANSPORT_IWARP; }

// iWARP needs the target of a READ open to remote writes, which is never allowed.
bool SupportsLoans(ibv_context& device) {
  ibv_device_attr attributes{};
  return device.device->transport_type == IBV_TRANSPORT_IB &&
         Rdma().query_device(&device, &attributes) == 0 &&
         std::ranges::count(kVendorsThatIgnoreAddresses, attributes.vendor_id) == 0;
}

SocketAddress IwarpAddress(const SocketAddress& tcp) {
  const int above = tcp.port() + kIwarpPortOffset;
  const int port = above <= UINT16_MAX ? above : tcp.port() - kIwarpPortOffset;
  SocketAddress address = tcp;
  // The port lies at the same offset in both families.
  reinterpret_cast<sockaddr_in*>(address.get())->sin_port = htons(static_cast<std::uint16_t>(port));
  return address;
}

Result<std::optional<std::uint8_t>> TypeOfService() {
  const char* const text = std::getenv("CHAINRING_RDMA_TOS");
  if (text == nullptr || *text == '\0') return std::optional<std::uint8_t>();
  std::uint32_t number = 0;
  if (!absl::SimpleAtoi(text, &number) || number > UINT8_MAX) {
    return Fail(Code::kInvalidArgument,
                "CHAINRING_RDMA_TOS: expected a whole number from 0 to 255, not '{}'", text);
  }
  return std::optional(static_cast<std::uint8_t>(number));
}

Status ApplyTypeOfService(rdma_cm_id& id) {
  const Result<std::optional<std::uint8_t>> chosen = TypeOfService();
  if (!chosen.ok() || !chosen->has_value()) return chosen.status();
  std::uint8_t type = chosen->value_or(0);
  if (Rdma().set_option(&id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &type, sizeof(type)) == 0) {
    return Ok();
  }
  return VerbsFailure("set the type of service", errno);
}

int CreateQueuePair(rdma_cm_id& id, ibv_pd& domain, ibv_qp_init_attr& shape) {
  // No call tells a device's limit, and a request above it fails.
  for (const std::uint32_t inline_bytes : {220U, 96U, 48U, 0U}) {
    ibv_qp_init_attr asked = shape;
    asked.cap.max_inline_data = inline_bytes;
    if (Rdma().create_qp(&id, &domain, &asked) != 0) continue;
    shape = asked;
    return 0;
  }
  return errno;
}

VerbsPtr<ibv_mr> RegisterMemory(ibv_pd& domain, void* memory, std::size_t size,
                                std::uint64_t address, int access) {
  VerbsPtr<ibv_mr> region(
      Rdma().reg_mr_iova(&domain, memory, size, address, access | IBV_ACCESS_RELAXED_ORDERING));
  if (region == nullptr) region.reset(Rdma().reg_mr_iova(&domain, memory, size, address, access));
  return region;
}

}  // namespace cr::transport
