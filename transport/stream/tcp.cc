#include "transport/stream/tcp.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <cerrno>

#include "transport/stream/reactor.h"

namespace cr::transport {
namespace {

// Sockets are opened here because Asio cannot open one with close-on-exec already set.
constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

void SetOption(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof(value));
}

int OpenSocket(const SocketAddress& address) {
  const int opened = socket(address.storage.ss_family, SOCK_STREAM | kSocketFlags, 0);
  // Outgoing sockets need this too, or one that has just closed keeps a server off its port for a
  // minute.
  if (opened >= 0) SetOption(opened, SOL_SOCKET, SO_REUSEADDR, 1);
  return opened;
}

std::unique_ptr<Stream> MakeStream(int socket, const std::optional<SocketAddress>& peer) {
  SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  return MakeTcpStream(socket, peer);
}

// Without keepalive, a peer whose machine has vanished would hold its connection for ever.
void ProbeWhenSilent(int socket) {
  SetOption(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPIDLE, 60);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPINTVL, 10);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPCNT, 6);
}

Status SocketFailure(int error) {
  return Fail(Code::kUnavailable, "{}{}", ErrorText(error),
              error == EMFILE ? "; raise `ulimit -n`" : "");
}

Status ListenFailure(int error) {
  switch (error) {
    case EADDRINUSE:
      return Fail(Code::kUnavailable,
                  "the port is in use; stop the process that has it, or choose another port");
    case EADDRNOTAVAIL:
    case EAFNOSUPPORT:
      return Fail(Code::kInvalidArgument,
                  "this machine has no such address; give one of its own, or 0.0.0.0 for all");
    case EACCES:
      return Fail(Code::kInvalidArgument, "permission denied; choose a port above 1023");
    default:
      return SocketFailure(error);
  }
}

}  // namespace

Result<std::unique_ptr<Stream>> DialTcp(const SocketAddress& peer) {
  const int socket = OpenSocket(peer);
  if (socket < 0) return SocketFailure(errno);
  return MakeStream(socket, peer);
}

Result<std::unique_ptr<TcpAcceptor>> TcpAcceptor::Bind(
    const std::vector<SocketAddress>& addresses) {
  int error = EADDRNOTAVAIL;
  for (const SocketAddress& address : addresses) {
    const int socket = OpenSocket(address);
    error = errno;
    if (socket >= 0) {
      auto acceptor = std::make_unique<TcpAcceptor>(socket);
      if (address.storage.ss_family == AF_INET6) SetOption(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
      if (bind(socket, address.get(), address.size()) == 0) return acceptor;
      error = errno;
    }
    // Skipping an address that is in use would leave two processes behind one name.
    if (error != EADDRNOTAVAIL && error != EAFNOSUPPORT) break;
  }
  return ListenFailure(error);
}

TcpAcceptor::~TcpAcceptor() { close(socket_); }

Status TcpAcceptor::Listen() {
  ProbeWhenSilent(socket_);  // Accepted sockets inherit these options.
  return listen(socket_, SOMAXCONN) == 0 ? Ok() : ListenFailure(errno);
}

SocketAddress TcpAcceptor::address() const {
  SocketAddress address;
  socklen_t size = sizeof(address.storage);
  CR_CHECK(getsockname(socket_, address.get(), &size) == 0);
  return address;
}

Result<Accepted> TcpAcceptor::Accept() {
  SocketAddress peer;
  socklen_t size = sizeof(peer.storage);
  const int socket = accept4(socket_, peer.get(), &size, kSocketFlags);
  if (socket >= 0) return Accepted{MakeStream(socket, std::nullopt), peer.ToString()};
  if (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED) return Accepted{};
  return Fail(Code::kUnavailable, "cannot accept a connection: {}",
              MessageOf(SocketFailure(errno)));
}

}  // namespace cr::transport
