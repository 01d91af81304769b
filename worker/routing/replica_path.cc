#include "worker/routing/replica_path.h"

#include <algorithm>
#include <utility>

#include <absl/strings/str_join.h>

#include "core/base/probe.h"
#include "core/map/ring.h"
#include "core/wire/codec.h"
#include "worker/link/explain.h"
#include "worker/routing/read_stream.h"

namespace cr::worker {
namespace {

// A slice is late after a few times the usual wait, within these bounds. The least is two ticks,
// and so between one and two tick intervals.
constexpr Duration kPatienceMin = kTickInterval * 3 / 2;
constexpr Duration kPatienceMax = std::chrono::seconds(1);
constexpr int kUsualWaitsOfPatience = 3;
// The bytes that are ahead of a slice add to its time, at this slow rate.
constexpr std::size_t kBytesPerMicrosecond = 100;
// A server that was late or lost is the last choice for this long.
constexpr Duration kAvoidFor = std::chrono::milliseconds(500);

constexpr std::size_t kServerCreditBytes = 8 * kMiB;
constexpr std::size_t kSliceOverheadBytes = 64;

}  // namespace

ReplicaPath::ReplicaPath(Context& context)
    : context_(context), outbox_(context), reply_(std::make_unique<pb::Reply>()) {}

ReplicaPath::~ReplicaPath() = default;

void ReplicaPath::Pull(const Tables& tables, ReadPlan plan, const ReadPtr& op, Duration max_age) {
  CR_CHECK(op->out.size() == plan.floats);
  if (plan.floats == 0) return context_.completions.Complete(*op, Ok());
  const auto read = std::make_shared<Read>(
      Read{op, max_age, {tables, plan.width, std::move(plan.partition)}, std::move(plan.slices)});
  read->pieces.resize(read->slices.size());
  op->parts = read->slices.size();
  op->why = [this, unfinished = read.get()] { return Explain(*unfinished); };
  Want(read, 0);
}

std::size_t ReplicaPath::Cost(const Read& read, std::size_t slice) {
  return kSliceOverheadBytes + read.slices[slice].bytes() +
         read.request.FloatsOf(read.slices[slice]) * sizeof(float);
}

void ReplicaPath::Want(const std::shared_ptr<Read>& read, std::size_t slice) {
  if (read->op->done || read->pieces[slice].done) return;
  read->pieces[slice].wanted = true;
  if (!std::exchange(read->listed, true)) waiting_.push_back(read);
  due_ = true;
}

void ReplicaPath::OnTurnEnd() {
  if (!std::exchange(due_, false)) return;
  for (std::shared_ptr<Read>& read : std::exchange(waiting_, {})) {
    read->listed = !read->op->done && Pump(read);
    if (read->listed) waiting_.push_back(std::move(read));
  }
}

bool ReplicaPath::Pump(const std::shared_ptr<Read>& read) {
  ++pumps_;
  bool waiting = false;
  Route busy;
  for (std::size_t i = 0; i < read->pieces.size(); ++i) {
    Piece& piece = read->pieces[i];
    if (!piece.wanted || piece.done) continue;
    Peer* const peer = Choose(read->slices[i].arc, piece);
    if (peer == nullptr) {
      waiting = true;
      continue;
    }
    if (std::ranges::any_of(piece.asked, &Piece::Asked::unanswered)) Reached(Probe::kReadHedged);
    piece.wanted = false;
    piece.asked.push_back({peer->id, true});
    peer->server.bytes_out += Cost(*read, i);
    if (peer->batch.empty()) busy.push_back(peer);
    peer->batch.push_back(i);
  }
  for (Peer* peer : busy) Send(read, *peer);
  return waiting;
}

ReplicaPath::Peer* ReplicaPath::Choose(ArcId arc, Piece& piece) {
  if (context_.now < piece.not_before) return nullptr;
  Route candidates;
  for (Peer* peer : RouteOf(arc)) {
    if (std::ranges::find(piece.asked, peer->id, &Piece::Asked::server) == piece.asked.end()) {
      candidates.push_back(peer);
    }
  }
  // A good server with no credit is waited for, or every large pull would spill to other zones.
  const Rank* waited_for = nullptr;
  while (!candidates.empty()) {
    auto* const best = std::ranges::min_element(
        candidates, [&](const Peer* a, const Peer* b) { return RankOf(*a) < RankOf(*b); });
    Peer& peer = **best;
    candidates.erase(best);
    if (waited_for != nullptr && waited_for->tier() < RankOf(peer).tier()) break;
    if (!Open(peer)) continue;
    if (peer.server.bytes_out < kServerCreditBytes) return &peer;
    waited_for = &RankOf(peer);
  }
  if (waited_for != nullptr) return nullptr;
  // Every member has been asked. Those that refused get another chance at the next tick.
  const auto refused = std::ranges::partition(piece.asked, &Piece::Asked::unanswered);
  piece.asked.erase(refused.begin(), refused.end());
  piece.not_before = context_.now + Duration(1);
  return nullptr;
}

// A rank holds for all of one pump, so that the slices of a pull stay together.
const ReplicaPath::Rank& ReplicaPath::RankOf(const Peer& peer) {
  Server& server = peer.server;
  if (std::exchange(server.ranked_in, pumps_) == pumps_) return server.rank;
  const ServerInfo& info = *context_.map().Find(peer.id);
  const std::string& zone = context_.options.zone;
  const std::uint64_t lot = RingPosition(context_.options.seed + (pumps_ << 32) + Raw(peer.id));
  server.rank = {server.silent || context_.now < server.avoided_until || !info.up,
                 !zone.empty() && info.zone != zone, server.bytes_out, lot};
  return server.rank;
}

const ReplicaPath::Route& ReplicaPath::RouteOf(ArcId arc) {
  const ClusterMap& map = context_.map();
  if (routes_.empty()) routes_.resize(map.settings().arcs);
  Route& route = routes_[Raw(arc)];
  if (!route.empty()) return route;
  for (const Member& member : map.chain(arc).members) {
    const ServerInfo& info = *map.Find(member.server);
    if (!member.in_sync || info.incarnation != member.incarnation ||
        (context_.options.verbs_only && !info.verbs)) {
      continue;
    }
    const std::uint32_t lane = info.LaneOf(arc);
    const std::tuple key(member.server, member.incarnation, lane);
    auto found = peers_.find(key);
    if (found == peers_.end()) {
      Peer peer{Link(context_), info.EndpointOf(lane), member.server, servers_[member.server]};
      found = peers_.emplace(key, std::move(peer)).first;
    }
    route.push_back(&found->second);
  }
  return route;
}

bool ReplicaPath::Open(Peer& peer) {
  if (peer.link.open()) return true;
  if (!peer.link.Open(peer.endpoint)) return false;
  connections_[peer.link.connection()] = &peer;
  return true;
}

void ReplicaPath::Send(const std::shared_ptr<Read>& read, Peer& peer) {
  const Duration due = context_.now +
                       std::clamp(kUsualWaitsOfPatience * usual_wait_, kPatienceMin, kPatienceMax) +
                       Duration(peer.server.bytes_out / kBytesPerMicrosecond);
  outbox_.Begin(peer.link.connection(), read->max_age);
  for (const std::size_t i : peer.batch) {
    const Slice& slice = read->slices[i];
    peer.attempts.emplace_hint(peer.attempts.end(), ++last_ticket_,
                               Attempt{read, i, context_.now, due});
    pb::PullSlice& out = outbox_.AddPull(last_ticket_, slice, read->request, 0);
    Encode(PullFields{}, outbox_.AttachKeys(slice, read->request, /*again=*/false), out);
  }
  outbox_.Flush();
  peer.batch.clear();
}

Link* ReplicaPath::LinkOf(ConnectionId connection) const {
  const auto found = connections_.find(connection);
  return found == connections_.end() ? nullptr : &found->second->link;
}

Status ReplicaPath::OnReply(ConnectionId connection, const Frame& frame) {
  const auto malformed = [] { return Fail(Code::kUnavailable, "the server's reply is malformed"); };
  Peer& peer = *connections_.at(connection);
  context_.bytes_received += frame.header.size() + frame.payload.size();
  if (!ParseHeader(frame, *reply_)) return malformed();
  std::span<const std::byte> rest = frame.payload.span();
  std::optional<Duration> wait;
  for (const pb::Answer& answer : reply_->answers()) {
    const auto found = peer.attempts.find(answer.ticket());
    if (found == peer.attempts.end() || answer.payload_bytes() > rest.size()) return malformed();
    const Attempt& attempt = found->second;
    const bool needed = !attempt.read->op->done && !attempt.read->pieces[attempt.slice].done;
    if (needed && !TakeAnswer(attempt, answer, rest.first(answer.payload_bytes()))) {
      return malformed();
    }
    if (needed && answer.outcome() == pb::Answer::DONE) wait = context_.now - attempt.sent;
    rest = rest.subspan(answer.payload_bytes());
    Retire(peer, attempt);
    peer.attempts.erase(found);
  }
  // One long stall counts for little, or the pulls after it would be slow to turn elsewhere.
  if (wait) usual_wait_ += (std::min(*wait, 2 * (usual_wait_ + kPatienceMin)) - usual_wait_) / 32;
  peer.server.silent = false;
  due_ = due_ || !waiting_.empty();
  return Ok();
}

bool ReplicaPath::TakeAnswer(const Attempt& attempt, const pb::Answer& answer,
                             std::span<const std::byte> payload) {
  Read& read = *attempt.read;
  if (answer.outcome() == pb::Answer::REFUSED) {
    context_.completions.Complete(*read.op, FailureFromWire(answer.code(), answer.message()));
    return true;
  }
  if (answer.outcome() != pb::Answer::DONE) {
    return answer.outcome() == pb::Answer::NOT_HEAD || answer.outcome() == pb::Answer::RESEND;
  }
  const Slice& slice = read.slices[attempt.slice];
  ByteReader reader(payload);
  const std::span<const float> rows = reader.GetArray<float>(read.request.FloatsOf(slice));
  if (!reader.done()) return false;
  PlaceRows(read.request, slice, rows.data(), read.op->out.data());
  read.pieces[attempt.slice].done = true;
  context_.completions.CompletePart(*read.op, Ok());
  return true;
}

void ReplicaPath::Retire(Peer& peer, const Attempt& attempt) {
  peer.server.bytes_out -= Cost(*attempt.read, attempt.slice);
  for (Piece::Asked& asked : attempt.read->pieces[attempt.slice].asked) {
    if (asked.server == peer.id) asked.unanswered = false;
  }
  if (!attempt.late) Want(attempt.read, attempt.slice);
}

void ReplicaPath::RetireAll(Peer& peer) {
  connections_.erase(peer.link.connection());
  for (const auto& [ticket, attempt] : std::exchange(peer.attempts, {})) Retire(peer, attempt);
  peer.server.silent = false;
}

void ReplicaPath::OnLost(ConnectionId connection, const Status& reason) {
  Peer& peer = *connections_.at(connection);
  RetireAll(peer);
  peer.link.Lost(reason);
  peer.server.avoided_until = context_.now + kAvoidFor;
}

void ReplicaPath::OnTick() {
  for (auto& [key, peer] : peers_) {
    for (auto& [ticket, attempt] : peer.attempts) {
      if (attempt.late || context_.now < attempt.due) continue;
      attempt.late = peer.server.silent = true;
      peer.server.avoided_until = context_.now + kAvoidFor;
      Want(attempt.read, attempt.slice);
    }
  }
  due_ = due_ || !waiting_.empty();
}

void ReplicaPath::Ping() {
  for (auto& [key, peer] : peers_) {
    if (const Status silent = peer.link.Ping({}); !silent.ok()) {
      OnLost(peer.link.connection(), silent);
    }
  }
}

// A read may be visited more than once.
template <typename Visit>
void ReplicaPath::ForEachRead(Visit visit) const {
  for (const std::shared_ptr<Read>& read : waiting_) visit(*read);
  for (const auto& [key, peer] : peers_) {
    for (const auto& [ticket, attempt] : peer.attempts) visit(*attempt.read);
  }
}

void ReplicaPath::DropAll(const Status& reason) {
  ForEachRead([&](const Read& read) { context_.completions.Complete(*read.op, reason); });
  waiting_.clear();
}

void ReplicaPath::OnMap(const MapChanges& changes) {
  const ClusterMap& map = context_.map();
  if (!changes.tables.empty()) {
    ForEachRead([&](const Read& read) {
      const Status listed = AllListed(map, read.request.tables);
      if (!listed.ok()) context_.completions.Complete(*read.op, listed);
    });
  }
  // A server checks a client's history only in its Hello, which must so name the manager's new run.
  const bool new_run = std::exchange(run_, map.run()) != map.run();
  if (!new_run && changes.arcs.empty() && changes.servers.empty()) return;
  routes_.clear();
  for (auto at = peers_.begin(); at != peers_.end();) {
    const auto& [id, incarnation, lane] = at->first;
    const ServerInfo* info = map.Find(id);
    if (!new_run && info != nullptr && info->incarnation == incarnation && lane < info->lanes &&
        info->EndpointOf(lane) == at->second.endpoint) {
      ++at;
      continue;
    }
    RetireAll(at->second);
    at->second.link.Close();
    at = peers_.erase(at);
  }
  std::erase_if(servers_, [&](const auto& server) { return map.Find(server.first) == nullptr; });
  due_ = due_ || !waiting_.empty();
}

std::string ReplicaPath::Explain(const Read& read) const {
  const ClusterMap& map = context_.map();
  const auto piece = std::ranges::find(read.pieces, false, &Piece::done);
  const ArcId arc = read.slices[piece - read.pieces.begin()].arc;
  std::vector<std::string> causes{
      fmt::format("no replica of arc {} has answered with rows at most {:g} s old", Raw(arc),
                  std::chrono::duration<double>(read.max_age).count())};
  if (std::string trouble = ChainTrouble(map, arc); !trouble.empty()) causes.push_back(trouble);
  for (const auto& [key, peer] : peers_) {
    const bool of_arc = map.chain(arc).Find(peer.id) != nullptr &&
                        map.Find(peer.id)->LaneOf(arc) == peer.endpoint.lane;
    if (const std::string trouble = peer.link.DescribeProblem(); of_arc && !trouble.empty()) {
      causes.push_back(fmt::format("cannot reach {} ({})", NameOf(map, peer.id), trouble));
    }
  }
  return absl::StrJoin(causes, "; ");
}

}  // namespace cr::worker
