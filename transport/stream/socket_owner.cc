#include "transport/stream/socket_owner.h"

#include <absl/cleanup/cleanup.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "transport/stream/address.h"

namespace cr::transport {
namespace {

// Loopback has this index in every network namespace. A socket that is bound to the device is found
// only if the query names the index.
constexpr std::uint32_t kLoopbackInterface = 1;

Status Closed() { return {Code::kUnavailable, "closed the connection"}; }

std::optional<SocketAddress> PeerOf(int socket) {
  SocketAddress address;
  socklen_t size = sizeof(address.storage);
  if (getpeername(socket, address.get(), &size) != 0) return std::nullopt;
  return address;
}

void CopyHost(const SocketAddress& address, void* to) {
  if (address.storage.ss_family == AF_INET) {
    std::memcpy(to, &reinterpret_cast<const sockaddr_in*>(address.get())->sin_addr,
                sizeof(in_addr));
  } else {
    std::memcpy(to, &reinterpret_cast<const sockaddr_in6*>(address.get())->sin6_addr,
                sizeof(in6_addr));
  }
}

// Asks sock_diag(7) for the socket at `local` that is connected to `remote`.
Result<std::optional<inet_diag_msg>> FindSocket(const SocketAddress& local,
                                                const SocketAddress& remote) {
  const int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
  if (kernel < 0 && (errno == EMFILE || errno == ENFILE)) {
    return Fail(Code::kUnavailable, "cannot be checked: {}; raise `ulimit -n`", ErrorText(errno));
  }
  if (kernel < 0) return std::nullopt;
  const absl::Cleanup closer = [kernel] { close(kernel); };

  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{};
  request.header = {.nlmsg_len = sizeof(request),
                    .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                    .nlmsg_flags = NLM_F_REQUEST};
  request.body = {.sdiag_family = static_cast<std::uint8_t>(local.storage.ss_family),
                  .sdiag_protocol = IPPROTO_TCP,
                  .idiag_states = ~0U,
                  .id = {.idiag_sport = htons(local.port()),
                         .idiag_dport = htons(remote.port()),
                         .idiag_if = kLoopbackInterface,
                         .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
  CopyHost(local, request.body.id.idiag_src);
  CopyHost(remote, request.body.id.idiag_dst);

  // The kernel answers within the call of send. The answer's attributes do not fit, and are cut
  // off.
  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } answer{};
  if (send(kernel, &request, sizeof(request), 0) != sizeof(request) ||
      recv(kernel, &answer, sizeof(answer), MSG_DONTWAIT) != sizeof(answer) ||
      answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    return std::nullopt;
  }
  // If no connected socket matches, the kernel returns one that listens on that port.
  if (answer.body.idiag_state == TCP_LISTEN) return std::nullopt;
  return answer.body;
}

}  // namespace

Result<std::optional<uid_t>> OwnerOfOtherEnd(int socket) {
  SocketAddress ours;
  socklen_t size = sizeof(ours.storage);
  const std::optional<SocketAddress> theirs = PeerOf(socket);
  if (!theirs || getsockname(socket, ours.get(), &size) != 0) return Closed();
  if (!theirs->loopback()) return std::nullopt;

  const Result<std::optional<inet_diag_msg>> found = FindSocket(*theirs, ours);
  if (!found.ok()) return found.status();
  // A socket that was reset is not found. One that was closed has no inode, and would seem to be
  // root's.
  if (*found ? (*found)->idiag_inode == 0 : !PeerOf(socket)) return Closed();
  if (!*found) return std::nullopt;
  return (*found)->idiag_uid;
}

}  // namespace cr::transport
