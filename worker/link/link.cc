#include "worker/link/link.h"

#include <algorithm>

#include "core/proto/common.pb.h"

namespace cr::worker {
namespace {

// Long enough that a healthy peer would have answered a ping.
constexpr Duration kWorthMentioning = 5 * kPingInterval;

Status Silence(Duration silent) {
  return Fail(Code::kUnavailable, "no answer for {:.1f} s",
              std::chrono::duration<double>(silent).count());
}

}  // namespace

bool Link::Open(const Endpoint& endpoint) {
  if (open()) return true;
  if (backoff_.Pausing(context_.now)) return false;
  connection_ = context_.network.Connect(endpoint);
  heard_ = context_.now;
  pb::Hello hello;
  hello.set_cluster(Raw(context_.map().cluster));
  hello.set_run(context_.map().run());
  context_.network.Send(connection_, MakeFrame(FrameType::kHello, context_.map().version, hello));
  return true;
}

void Link::Answered() {
  error_ = Ok();
  backoff_.Reset();
}

void Link::Lost(const Status& reason) {
  context_.follower.Forget(std::exchange(connection_, {}));
  error_ = reason;
  backoff_.Start(context_.now);
}

void Link::Close() {
  if (!open()) return;
  context_.network.Close(connection_);
  context_.follower.Forget(std::exchange(connection_, {}));
}

Status Link::Ping(const std::string& header, Duration silence_max) {
  if (!open()) return Ok();
  // The manager acts on a silent server first, so this seldom has to.
  if (context_.now - heard_ >
      std::min(2 * context_.map().settings().failure_timeout, silence_max)) {
    context_.network.Close(connection_);
    return Silence(context_.now - heard_);
  }
  context_.network.Send(connection_, {FrameType::kPing, context_.map().version, header});
  return Ok();
}

std::string Link::DescribeProblem() const {
  if (!error_.ok()) return MessageOf(error_);
  const Duration silent = context_.now - heard_;
  return open() && silent >= kWorthMentioning ? MessageOf(Silence(silent)) : "";
}

std::string EncodePing(std::span<const std::pair<SessionId, Iteration>> sessions) {
  pb::Ping ping;
  for (const auto& [id, iteration] : sessions) {
    pb::Ping::Session& session = *ping.add_sessions();
    session.set_id(Raw(id));
    session.set_iteration(iteration);
  }
  return ping.SerializeAsString();
}

}  // namespace cr::worker
