#include <sys/resource.h>

#include <algorithm>

#include "core/base/limits.h"
#include "core/base/log.h"
#include "transport/event_loop.h"
#include "transport/handshake_acceptor.h"
#include "transport/loop.h"
#include "transport/stream/tcp.h"
#include "transport/stream/tls.h"

namespace cr::transport {
namespace {

constexpr std::size_t kTcpPendingMax = 512;
constexpr Duration kTcpStallMax = std::chrono::milliseconds(200);
// Few verbs handshakes run at once, since each holds locked memory. Legitimate peers soon reach so
// low a limit, so none is ever evicted.
constexpr HandshakeAcceptor::PendingLimits kVerbsLimits{16, Duration::max()};
constexpr std::size_t kSpareDescriptorsMax = 4096;
constexpr int kPortAttempts = 8;

std::size_t DescriptorsMax() {
  rlimit limit{};
  CR_CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
  return limit.rlim_cur;
}

class ListenerImpl final : public Listener {
 public:
  explicit ListenerImpl(const std::vector<Loop*>& lanes) {
    for (Loop* lane : lanes) lanes_.push_back(static_cast<EventLoop*>(lane));
    // Some descriptors are reserved, because a store that cannot open a file stops its server.
    const std::size_t descriptors = DescriptorsMax();
    const std::size_t spare = std::min(descriptors / 2, kSpareDescriptorsMax);
    tcp_limits_ = {std::clamp<std::size_t>(spare / 4, 1, kTcpPendingMax), kTcpStallMax};
    quota_.most = static_cast<std::uint32_t>(
        std::min<std::size_t>(lanes_.front()->options().connections_max, descriptors - spare));
  }

  Status Open(HostPort address, const std::vector<SocketAddress>& resolved) {
    const Options& options = lanes_.front()->options();
    const Kind kind = options.kind;
    if (options.tls != nullptr && !options.tls->can_accept()) {
      return Fail(Code::kInvalidArgument, "TLS needs --tls-cert and --tls-key here");
    }
    if (options.secret.empty() && !options.insecure)
      CR_RETURN_IF_ERROR(RestrictToOwnUser(resolved));
    Result<std::unique_ptr<TcpAcceptor>> tcp;
    Status no_verbs;
    // TCP and verbs have separate port spaces, so a port that TCP picked may be taken for verbs.
    for (int attempt = 0; attempt < (address.port == 0 ? kPortAttempts : 1); ++attempt) {
      tcp = TcpAcceptor::Bind(resolved);
      if (!tcp.ok()) return tcp.status();
      if (kind != Kind::kTcp) no_verbs = OpenVerbs((*tcp)->address());
      if (no_verbs.code() != Code::kUnavailable) break;
    }
    if (kind == Kind::kVerbs) CR_RETURN_IF_ERROR(no_verbs);
    // TCP listens after verbs does. Otherwise a waiting peer could find only TCP, and stay with it.
    CR_RETURN_IF_ERROR((*tcp)->Listen());

    address.port = (*tcp)->address().port();
    address_ = address.ToString();
    if (!no_verbs.ok()) {
      Log(LogLevel::kInfo, "listening on {} over TCP only: {}", address_, MessageOf(no_verbs));
    }
    tcp_ = std::make_unique<HandshakeAcceptor>(*std::move(tcp), lanes_, tcp_limits_, quota_,
                                               user_secret_);
    return tcp_->Open();
  }

  const std::string& address() const override { return address_; }
  bool verbs() const override { return verbs_ != nullptr; }

 private:
  Status RestrictToOwnUser(const std::vector<SocketAddress>& addresses) {
    if (!std::ranges::all_of(addresses, &SocketAddress::loopback)) {
      return Fail(Code::kInvalidArgument, "beyond loopback it needs --secret-file, or --insecure");
    }
    Result<std::string> secret = lanes_.front()->user_secrets().ReadOrCreate();
    if (!secret.ok()) return secret.status();
    user_secret_ = *std::move(secret);
    for (EventLoop* lane : lanes_) lane->user_secrets().Remember(user_secret_);
    return Ok();
  }

  Status OpenVerbs(const SocketAddress& address) {
    // RDMA traffic bypasses the machine's firewall, on which a cluster with no secret may rely.
    const Options& options = lanes_.front()->options();
    if (options.secret.empty() && options.kind != Kind::kVerbs) {
      return Fail(Code::kFailedPrecondition,
                  "with no secret, verbs is used only if --transport verbs asks for it");
    }
    const Result<Verbs*> devices = lanes_.front()->verbs();
    if (!devices.ok()) return devices.status();
    Result<std::unique_ptr<Acceptor>> acceptor = (*devices)->Listen(address);
    if (!acceptor.ok()) return acceptor.status();
    auto handshakes = std::make_unique<HandshakeAcceptor>(*std::move(acceptor), lanes_,
                                                          kVerbsLimits, quota_, user_secret_);
    CR_RETURN_IF_ERROR(handshakes->Open());
    verbs_ = std::move(handshakes);
    return Ok();
  }

  std::vector<EventLoop*> lanes_;
  HandshakeAcceptor::PendingLimits tcp_limits_{};
  HandshakeAcceptor::ConnectionQuota quota_;
  std::string user_secret_;  // Empty if a secret was given, or if anyone is admitted.
  std::string address_;
  std::unique_ptr<HandshakeAcceptor> tcp_;
  std::unique_ptr<HandshakeAcceptor> verbs_;
};

}  // namespace

Result<std::unique_ptr<Listener>> Listener::Create(const std::string& address,
                                                   const std::vector<Loop*>& lanes) {
  CR_CHECK(!lanes.empty() && lanes.size() <= kLanesMax);
  const Result<HostPort> parsed = ParseAddress(address);
  if (!parsed.ok()) return parsed.status();
  const Result<std::vector<SocketAddress>> resolved = Resolve(*parsed);
  if (!resolved.ok()) return resolved.status();

  auto listener = std::make_unique<ListenerImpl>(lanes);
  if (const Status status = listener->Open(*parsed, *resolved); !status.ok()) {
    return Fail(status.code(), "cannot listen on {}: {}", address, MessageOf(status));
  }
  return listener;
}

}  // namespace cr::transport
