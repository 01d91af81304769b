#include "transport/dialer.h"

#include <algorithm>

#include "core/base/log.h"
#include "transport/stream/tcp.h"

namespace cr::transport {
namespace {

// Applies if TCP can be tried next.
constexpr Duration kVerbsTimeout = std::chrono::seconds(3);
constexpr Duration kVerbsPause = std::chrono::seconds(60);

Status NoAnswer() { return Fail(Code::kUnavailable, "no answer"); }

}  // namespace

Result<Verbs*> Dialer::verbs() {
  if (!verbs_) verbs_ = Verbs::Open(reactor_);
  if (!verbs_->ok()) return verbs_->status();
  return (*verbs_)->get();
}

void Dialer::Plan(Dial& dial, const std::vector<SocketAddress>& addresses, Duration now) {
  const auto add = [&](bool over_verbs) {
    const Dial::Sharing sharing =
        kind_ == Kind::kAuto && !over_verbs ? Dial::Sharing::kIfPossible : Dial::Sharing::kNever;
    for (const SocketAddress& address : addresses) {
      dial.untried.push_back({address, over_verbs, sharing});
    }
  };
  if (!dial.endpoint.verbs || kind_ == Kind::kTcp) return add(false);
  if (kind_ == Kind::kVerbs) return add(true);

  const auto avoid = avoid_verbs_until_.find(dial.endpoint.address);
  const bool avoided = avoid != avoid_verbs_until_.end() && now < avoid->second;
  dial.verbs_failure = avoided ? NoAnswer() : verbs().status();
  if (dial.verbs_failure.ok()) {
    const auto local = std::ranges::find_if(addresses, shared_memory::IsLocal);
    if (local != addresses.end()) dial.untried.push_back({*local, false, Dial::Sharing::kRequired});
    add(true);
  }
  add(false);
}

Result<std::unique_ptr<Stream>> Dialer::Next(Dial& dial, Duration now) {
  while (!dial.untried.empty()) {
    Duration share = (dial.deadline - now) / std::ssize(dial.untried);
    dial.route = dial.untried.front();
    dial.untried.pop_front();
    dial.invitation.reset();
    const auto& [address, over_verbs, sharing] = *dial.route;
    if (over_verbs && kind_ == Kind::kAuto) share = std::min(share, kVerbsTimeout);
    dial.route_deadline = now + share;

    Result<std::unique_ptr<Stream>> stream =
        over_verbs ? (*verbs())->Dial(address) : DialTcp(address);
    if (stream.ok()) return stream;
    OnFailed(dial, stream.status());
  }
  const std::string reason = MessageOf(dial.failure);
  const bool has_remedy = reason.find(';') != std::string::npos;
  return Fail(dial.failure.code(), "cannot reach {}{}: {}{}", dial.endpoint.address,
              dial.route->verbs ? " over verbs" : "", reason,
              has_remedy ? "" : "; check the address, and that the process there is running");
}

// A fallback is logged only now, when it is known that verbs was at fault and the peer is up.
void Dialer::OnPassed(const Dial& dial) {
  if (dial.route->verbs) avoid_verbs_until_.erase(dial.endpoint.address);
  if (dial.route->verbs || dial.verbs_failure.ok()) return;
  // Without a device the reason is the same for every peer, so it is logged only once.
  const bool local = !verbs().ok();
  if (!explained_.insert(local ? "" : dial.endpoint.address).second) return;
  Log(local ? LogLevel::kInfo : LogLevel::kWarning, "reaching {} over TCP instead of verbs: {}",
      dial.endpoint.address, MessageOf(dial.verbs_failure));
}

void Dialer::OnFailed(Dial& dial, const Status& reason) {
  dial.failure = reason;
  if (dial.route->verbs) {
    dial.verbs_failure = reason;
  } else if (dial.untried.empty()) {
    avoid_verbs_until_.erase(dial.endpoint.address);
  }
}

void Dialer::OnNotShared(Dial& dial) {
  dial.failure = Fail(Code::kUnavailable, "its shared memory is unusable; use --transport tcp");
  if (dial.route->sharing == Dial::Sharing::kIfPossible) {
    dial.untried.push_front({dial.route->address});
  }
}

void Dialer::OnStalled(Dial& dial, Duration now) {
  OnFailed(dial, NoAnswer());
  if (dial.route->verbs) avoid_verbs_until_[dial.endpoint.address] = now + kVerbsPause;
}

}  // namespace cr::transport
