#include "server/lane/manager_link.h"

#include <algorithm>

#include "core/base/limits.h"
#include "core/base/log.h"
#include "core/proto/manager.pb.h"

namespace cr::server {
namespace {

// The timeout is long, because a starting manager holds registrations back during its grace period,
// and because closing makes a manager that is merely slow take this server for dead.
constexpr Duration kSilenceMin = std::chrono::seconds(4);
constexpr Duration kBackoffMax = 2 * kPingInterval;
constexpr std::size_t kLoggedErrorsMax = 64;

void ListHoldings(const std::map<ArcId, Holding>& holdings, const Identity& identity,
                  pb::Holdings& out) {
  out.set_others_whole(identity.tainted_at == Incarnation{});
  for (const auto& [id, holding] : holdings) {
    pb::Holdings::Arc& held = *out.add_arcs();
    held.set_arc(Raw(id));
    held.set_complete(holding.complete);
    held.set_whole(holding.lossless);
    held.set_birth(Raw(holding.position.birth));
    held.set_index(Raw(holding.position.index));
    held.set_committed_birth(Raw(holding.committed.birth));
    held.set_committed_index(Raw(holding.committed.index));
    held.set_on_disk_only(holding.on_disk_only);
  }
}

std::map<ArcId, Holding> HoldingsOf(const ArcTable& arcs) {
  std::map<ArcId, Holding> holdings;
  for (const auto& [id, arc] : arcs) holdings.emplace_hint(holdings.end(), id, arc->holding());
  return holdings;
}

void ListCommits(const ArcTable& arcs, pb::Heartbeat& out) {
  for (const auto& [id, arc] : arcs) {
    const Position committed = arc->holding().committed;
    if (committed == Position{}) continue;
    pb::Heartbeat::Commit& commit = *out.add_commits();
    commit.set_arc(Raw(id));
    commit.set_birth(Raw(committed.birth));
    commit.set_index(Raw(committed.index));
  }
}

// Returns a Heartbeat that has only its tables, serialized.
std::string ListTables(const UsageTotals& usage, const ArcContext& context) {
  pb::Heartbeat out;
  const auto list = [&](TableId table, std::uint64_t rows) {
    pb::Heartbeat::TableRows& added = *out.add_tables();
    added.set_table(Raw(table));
    added.set_rows(rows);
    const auto overflowed = context.overflowed.find(table);
    if (overflowed != context.overflowed.end()) added.set_overflowed(overflowed->second);
  };
  for (const auto& [table, rows] : usage.rows()) list(table, rows);
  for (const auto& [table, count] : context.overflowed) {
    if (!usage.rows().contains(table)) list(table, 0);
  }
  return out.SerializeAsString();
}

}  // namespace

Status ManagerLink::OnPoll(const Frame& frame) {
  pb::Poll poll;
  if (!ParseHeader(frame, poll)) return Fail(Code::kUnavailable, "the manager's poll is malformed");
  if (!std::exchange(accepted_, true)) {
    if (lane_ == 0) {
      Log(LogLevel::kInfo, "serving at {} as server {} of cluster {:016x}", options_.address,
          Raw(context_.self.server), Raw(context_.map.cluster));
    }
    ever_accepted_ = true;
    logged_errors_.clear();
    refusals_ = 0;
    backoff_ = {};
    --attempts_;  // After a disconnection, this manager is the first to be tried.
  }
  poll_ = poll.number();
  polled_at_ = now_;
  suspects_.clear();
  for (const std::uint64_t session : poll.suspects()) suspects_.push_back(SessionId{session});
  std::sort(suspects_.begin(), suspects_.end());
  want_holdings_ = poll.want_holdings();
  may_stop_ = may_stop_ || (leaving_ && poll.may_stop());
  context_.news_for_manager = true;
  return Ok();
}

Status ManagerLink::OnClosed(const Status& reason) {
  connection_ = {};
  accepted_ = false;
  connect_at_ = now_ + backoff_;
  backoff_ = std::clamp(2 * backoff_, kTickInterval, kBackoffMax);

  // A standby is unavailable, which says nothing of what the leader will answer.
  const bool refused = reason.code() != Code::kUnavailable;
  refusals_ += refused ? 1 : 0;
  // A folder that is known to be a copy forgets its starts, or it could pass for the original
  // after the original has stopped.
  if (reason.code() == Code::kAlreadyExists) context_.journal.SetStarts({});
  if (reason.code() == Code::kAlreadyExists || reason.code() == Code::kAborted) {
    return {Code::kFailedPrecondition, reason.message()};
  }
  // A server that has been accepted before keeps serving, since the fault may be the manager's.
  if (!ever_accepted_ && refusals_ >= options_.managers.size()) return reason;
  if (logged_errors_.size() >= kLoggedErrorsMax) logged_errors_.clear();
  if (lane_ == 0 && logged_errors_.insert(MessageOf(reason)).second) {
    Log(refused ? LogLevel::kWarning : LogLevel::kInfo, "no manager, still trying: {}",
        MessageOf(reason));
  }
  return Ok();
}

bool ManagerLink::OnTick(Duration elapsed) {
  now_ += elapsed;
  if (context_.journal.logs_deltas())
    disk_wait_ = std::max(disk_wait_, context_.journal.disk_wait());
  if (connection_ == ConnectionId{}) return true;
  silent_ += elapsed;
  std::vector<ServerId> unreachable = context_.peers.Unreachable();
  // Heartbeats also go out unasked, so that a connection which the manager has dropped is reset.
  if (unreachable != unreachable_ || now_ - heartbeat_at_ > 2 * kPingInterval)
    context_.news_for_manager = true;
  unreachable_ = std::move(unreachable);
  // Among several managers, one that has been silent for this long has lost its lease.
  const Duration silence_max =
      options_.managers.size() > 1
          ? kSilenceMin
          : std::max(kSilenceMin, 3 * context_.map.settings().failure_timeout);
  if (silent_ < silence_max) return true;
  if (accepted_) ++attempts_;  // A silent manager is tried again only after the others.
  return false;
}

void ManagerLink::Flush() {
  if (connection_ == ConnectionId{} && now_ >= connect_at_) Register();
  if (std::exchange(context_.news_for_manager, false) && accepted_) SendHeartbeat();
}

void ManagerLink::OnSessionsHeard(ConnectionId client, std::vector<SessionId> sessions) {
  heard_[client] = {std::move(sessions), now_};
}

void ManagerLink::Leave() {
  leaving_ = true;
  context_.news_for_manager = true;
}

void ManagerLink::Register() {
  connection_ = network_.Connect({options_.managers[attempts_++ % options_.managers.size()]});
  silent_ = {};

  const ClusterMap& map = context_.map;
  pb::Register message;
  message.set_cluster(Raw(map.cluster));
  message.set_run(map.run());
  message.set_disk(Raw(context_.identity.disk));
  message.set_incarnation(Raw(context_.identity.incarnation));
  message.set_address(options_.address);
  message.set_zone(options_.zone);
  message.set_lanes(context_.identity.lanes);
  message.set_lane(lane_);
  message.set_pid(options_.pid);
  message.set_verbs(options_.verbs);
  for (const std::string& updater : options_.updaters) message.add_updaters(updater);
  ListHoldings(HoldingsOf(arcs_), context_.identity, *message.mutable_holdings());
  message.set_start(Raw(provenance_.start()));
  message.add_earlier_starts(Raw(provenance_.starts.accepted));
  for (const StartId start : provenance_.starts.recent) message.add_earlier_starts(Raw(start));
  ListHoldings(provenance_.loaded, context_.identity, *message.mutable_loaded());
  message.set_stopped_cleanly(provenance_.stopped_cleanly);
  message.set_from_backup(provenance_.from_backup);
  network_.Send(connection_, MakeFrame(FrameType::kRegister, map.version, message));
}

void ManagerLink::SendHeartbeat() {
  heartbeat_at_ = now_;
  pb::Heartbeat heartbeat;
  heartbeat.set_poll(poll_);
  heartbeat.set_leaving(leaving_);
  heartbeat.set_copies_sent(context_.copies_sent);
  for (const auto& [id, arc] : arcs_) {
    if (!arc->synced()) continue;
    pb::Heartbeat::Synced& synced = *heartbeat.add_synced();
    synced.set_arc(Raw(id));
    synced.set_epoch(Raw(arc->replica().epoch()));
  }
  for (const ServerId server : context_.peers.Unreachable()) heartbeat.add_unreachable(Raw(server));
  for (const auto& [client, heard] : heard_) {
    for (const SessionId session : heard.sessions) {
      if (!std::binary_search(suspects_.begin(), suspects_.end(), session)) continue;
      pb::Heartbeat::Heard& added = *heartbeat.add_heard();
      added.set_session(Raw(session));
      added.set_silent_us((now_ - heard.at).count());
    }
  }
  if (want_holdings_)
    ListHoldings(HoldingsOf(arcs_), context_.identity, *heartbeat.mutable_holdings());
  ListCommits(arcs_, heartbeat);
  for (const ArcId arc : context_.missing_pushes) heartbeat.add_missing_pushes(Raw(arc));
  heartbeat.set_disk_wait_us(std::exchange(disk_wait_, {}).count());
  heartbeat.set_refused_bytes(context_.memory.refused_bytes());
  if (usage_.Update(arcs_, context_.map) || listed_overflows_ != context_.overflowed) {
    listed_tables_ = ListTables(usage_, context_);
    listed_overflows_ = context_.overflowed;
  }
  heartbeat.set_memory_bytes(usage_.memory_bytes());
  heartbeat.set_movable_bytes(usage_.movable_bytes());
  heartbeat.set_disk_full(context_.disk_full);
  if (context_.memory.free_bytes() != replication::kNoLimit)
    heartbeat.set_free_bytes(context_.memory.free_bytes());
  OutFrame frame = MakeFrame(FrameType::kHeartbeat, context_.map.version, heartbeat);
  frame.header += listed_tables_;  // Protocol Buffers merges messages that are joined.
  network_.Send(connection_, std::move(frame));
}

}  // namespace cr::server
