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

constexpr std::size_t kTcpStrangersMax = 512;
constexpr Duration kTcpPatience = std::chrono::milliseconds(200);
// Each holds locked memory. So few are soon reached by honest peers, who must not be pushed out.
constexpr Door::Crowding kVerbsCrowding{16, Duration::max()};
constexpr std::size_t kSpareDescriptorsMax = 4096;
constexpr int kPortAttempts = 8;

std::size_t DescriptorsMax() {
  rlimit limit{};
  CR_CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
  return limit.rlim_cur;
}

class DoorListener final : public Listener {
 public:
  explicit DoorListener(const std::vector<Loop*>& lanes) {
    for (Loop* lane : lanes) lanes_.push_back(static_cast<EventLoop*>(lane));
    // A store that cannot open a file stops its server, so peers must never take the last ones.
    const std::size_t descriptors = DescriptorsMax();
    const std::size_t spare = std::min(descriptors / 2, kSpareDescriptorsMax);
    tcp_crowding_ = {std::clamp<std::size_t>(spare / 4, 1, kTcpStrangersMax), kTcpPatience};
    seats_.most = static_cast<std::uint32_t>(
        std::min<std::size_t>(lanes_.front()->options().connections_max, descriptors - spare));
  }

  Status Open(HostPort address, const std::vector<SocketAddress>& resolved) {
    const Options& options = lanes_.front()->options();
    const Kind kind = options.kind;
    if (options.tls != nullptr && !options.tls->can_accept()) {
      return Fail(Code::kInvalidArgument, "TLS needs --tls-cert and --tls-key here");
    }
    if (options.secret.empty() && !options.insecure) CR_RETURN_IF_ERROR(CloseToOthers(resolved));
    Result<std::unique_ptr<TcpAcceptor>> tcp;
    Status no_verbs;
    // TCP and verbs count their ports apart, so one that TCP picked may be taken for verbs.
    for (int attempt = 0; attempt < (address.port == 0 ? kPortAttempts : 1); ++attempt) {
      tcp = TcpAcceptor::Bind(resolved);
      if (!tcp.ok()) return tcp.status();
      if (kind != Kind::kTcp) no_verbs = OpenVerbs((*tcp)->address());
      if (no_verbs.code() != Code::kUnavailable) break;
    }
    if (kind == Kind::kVerbs) CR_RETURN_IF_ERROR(no_verbs);
    // After verbs, or a peer that is waiting for us could find only TCP and stay with it.
    CR_RETURN_IF_ERROR((*tcp)->Listen());

    address.port = (*tcp)->address().port();
    address_ = address.ToString();
    if (!no_verbs.ok()) {
      Log(LogLevel::kInfo, "listening on {} over TCP only: {}", address_, MessageOf(no_verbs));
    }
    tcp_ = std::make_unique<Door>(*std::move(tcp), lanes_, tcp_crowding_, seats_, user_secret_);
    return tcp_->Open();
  }

  const std::string& address() const override { return address_; }
  bool verbs() const override { return verbs_ != nullptr; }

 private:
  Status CloseToOthers(const std::vector<SocketAddress>& addresses) {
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
    // RDMA traffic goes around the machine's firewall, on which an open cluster may well rely.
    const Options& options = lanes_.front()->options();
    if (options.secret.empty() && options.kind != Kind::kVerbs) {
      return Fail(Code::kFailedPrecondition,
                  "with no secret, verbs is used only if --transport verbs asks for it");
    }
    const Result<Verbs*> devices = lanes_.front()->verbs();
    if (!devices.ok()) return devices.status();
    Result<std::unique_ptr<Acceptor>> acceptor = (*devices)->Listen(address);
    if (!acceptor.ok()) return acceptor.status();
    auto door =
        std::make_unique<Door>(*std::move(acceptor), lanes_, kVerbsCrowding, seats_, user_secret_);
    CR_RETURN_IF_ERROR(door->Open());
    verbs_ = std::move(door);
    return Ok();
  }

  std::vector<EventLoop*> lanes_;
  Door::Crowding tcp_crowding_{};
  Door::Seats seats_;
  std::string user_secret_;  // Empty if a secret was given, or anyone may come in.
  std::string address_;
  std::unique_ptr<Door> tcp_;
  std::unique_ptr<Door> verbs_;
};

}  // namespace

Result<std::unique_ptr<Listener>> Listener::Create(const std::string& address,
                                                   const std::vector<Loop*>& lanes) {
  CR_CHECK(!lanes.empty() && lanes.size() <= kLanesMax);
  const Result<HostPort> parsed = ParseAddress(address);
  if (!parsed.ok()) return parsed.status();
  const Result<std::vector<SocketAddress>> resolved = Resolve(*parsed);
  if (!resolved.ok()) return resolved.status();

  auto listener = std::make_unique<DoorListener>(lanes);
  if (const Status status = listener->Open(*parsed, *resolved); !status.ok()) {
    return Fail(status.code(), "cannot listen on {}: {}", address, MessageOf(status));
  }
  return listener;
}

}  // namespace cr::transport
