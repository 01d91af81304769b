#include "membership/etcd/outage_responder.h"

#include <algorithm>
#include <utility>

#include "core/base/limits.h"
#include "core/proto/common.pb.h"
#include "core/proto/manager.pb.h"

namespace cr::membership::etcd {
namespace {

// This allows for many rounds, since a server without a manager tries five of them a second.
constexpr Duration kAbsenceMax = std::chrono::seconds(2);
constexpr std::size_t kAnswersMax = 4096;

}  // namespace

OutageResponder::OutageResponder(Network& network, const ClusterMap& map) : network_(network) {
  CR_CHECK(cache_.Apply(EncodeUpdate({}, map)).ok());
  for (const auto& [id, server] : map.servers) {
    if (server.up) seen_[server.disk] = Duration::min();
  }
}

void OutageResponder::OnServer(const Frame& frame, Duration now) {
  pb::Register lane;
  if (frame.read_only || !ParseHeader(frame, lane)) return;
  const auto server = seen_.find(DiskId{lane.disk()});
  if (server == seen_.end() || ClusterId{lane.cluster()} != cache_.map().cluster) return;
  superseded_ |= frame.map_version > cache_.map().version;
  server->second = all_seen_ = now;
  for (const auto& [disk, seen] : seen_) all_seen_ = std::min(all_seen_, seen);
}

bool OutageResponder::Current(Duration now) const {
  return !superseded_ && all_seen_ >= now - kAbsenceMax;
}

bool OutageResponder::OnClient(ConnectionId connection, const Frame& frame,
                               const std::string& outage, Duration now) {
  const ClusterMap& map = cache_.map();
  if (!Current(now) || frame.map_version > map.version ||
      network_.Backlog(connection) > kHeaderBytesMax) {
    return false;
  }
  if (!Serves(connection)) {
    pb::Hello hello;
    if (frame.type != FrameType::kHello || !ParseHeader(frame, hello)) return false;
    if (hello.cluster() != 0 && ClusterId{hello.cluster()} != map.cluster) return false;
    clients_.insert(connection);
    cache_.SendSince(frame.map_version, connection, network_);
    return true;
  }
  if (frame.type == FrameType::kRequest) return OnRequest(connection, frame, outage, now);
  if (frame.type != FrameType::kPing) return false;
  Send(connection, FrameType::kPong, {});
  return true;
}

bool OutageResponder::OnRequest(ConnectionId connection, const Frame& frame,
                                const std::string& outage, Duration now) {
  pb::Request request;
  if (!ParseHeader(frame, request)) return false;
  pb::Response response;
  response.set_id(request.id());
  const std::string problem = "no manager leads, so changes wait: this one " + outage;
  const bool reads = request.has_sync() || (request.has_report() && !frame.read_only);
  if (!reads || answers_.size() >= kAnswersMax) {
    response.set_code(static_cast<std::uint32_t>(Code::kUnavailable));
    response.set_message(problem);
    Send(connection, FrameType::kResponse, response.SerializeAsString());
    return true;
  }
  if (request.has_report()) {
    pb::Report& report = *response.mutable_report();
    report.add_problems(problem);
    report.add_problems("rows, memory and iterations are not counted meanwhile, and show as 0");
    for (const auto& [id, server] : cache_.map().servers) {
      pb::Report::Server& added = *report.add_servers();
      added.set_id(Raw(id));
      added.set_heard(server.up);
    }
  }
  answers_.push_back({connection, now, response.SerializeAsString()});
  return true;
}

void OutageResponder::OnGone(ConnectionId connection) {
  if (clients_.erase(connection) == 0) return;
  std::erase_if(answers_, [&](const Answer& answer) { return answer.connection == connection; });
}

void OutageResponder::OnTurnEnd() {
  if (superseded_) return;
  const auto waiting = std::find_if(answers_.begin(), answers_.end(), [&](const Answer& answer) {
    return answer.asked >= all_seen_;
  });
  for (auto answer = answers_.begin(); answer != waiting; ++answer) {
    Send(answer->connection, FrameType::kResponse, std::move(answer->response));
  }
  answers_.erase(answers_.begin(), waiting);
}

void OutageResponder::Send(ConnectionId connection, FrameType type, std::string header) {
  network_.Send(connection, {type, cache_.map().version, std::move(header)});
}

}  // namespace cr::membership::etcd
