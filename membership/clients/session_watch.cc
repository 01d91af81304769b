#include "membership/clients/session_watch.h"

#include <algorithm>

namespace cr::membership {
namespace {

constexpr Duration kHungUpTimeout = std::chrono::seconds(2);
// The list of suspects is bounded because every lane receives it. Further sessions are listed as
// these are heard or removed.
constexpr std::size_t kSuspectsMax = 4096;

}  // namespace

Status Superseded() {
  return Fail(Code::kFailedPrecondition, "a later request of this session has overtaken this one");
}

Duration SessionWatch::Watched::Timeout() const {
  return hung_up ? std::min(timeout, kHungUpTimeout) : timeout;
}

SessionWatch::Watched* SessionWatch::Find(SessionId session) {
  const auto found = sessions_.find(session);
  return found == sessions_.end() ? nullptr : &found->second;
}

void SessionWatch::Add(SessionId session, Duration timeout) {
  sessions_[session] = {timeout, now_};
}

void SessionWatch::Remove(SessionId session) {
  by_connection_.erase({sessions_.at(session).connection, session});
  sessions_.erase(session);
}

void SessionWatch::HeardDirectly(SessionId session, ConnectionId connection) {
  Watched* watched = Find(session);
  if (watched == nullptr) return;
  watched->heard = now_;
  watched->hung_up = false;
  watched->overdue_from.reset();
  if (watched->connection == connection) return;
  by_connection_.erase({std::exchange(watched->connection, connection), session});
  by_connection_.emplace(connection, session);
}

void SessionWatch::HeardByServer(SessionId session, Duration silent) {
  Watched* watched = Find(session);
  if (watched == nullptr || silent < Duration{} || silent >= now_ - watched->heard) return;
  watched->heard = now_ - silent;
  if (silent < watched->Timeout()) watched->overdue_from.reset();
}

std::uint64_t& SessionWatch::Latest(SessionId session, RequestKind kind, TableId table) {
  return sessions_.at(session).latest[{kind, table}];
}

void SessionWatch::SetIteration(SessionId session, Iteration iteration) {
  if (Watched* watched = Find(session)) {
    watched->iteration = std::max(watched->iteration.value_or(0), iteration);
  }
}

void SessionWatch::OnGone(ConnectionId connection, bool by_peer) {
  auto entry = by_connection_.lower_bound({connection, SessionId{}});
  while (entry != by_connection_.end() && entry->first == connection) {
    Watched& watched = sessions_.at(entry->second);
    watched.connection = {};
    watched.hung_up = by_peer;
    entry = by_connection_.erase(entry);
  }
}

void SessionWatch::ResetTimeouts() {
  for (auto& [id, watched] : sessions_) {
    watched.heard = now_;
    watched.overdue_from.reset();
  }
}

void SessionWatch::ListSuspects(PollNumber next_poll) {
  suspects_.clear();
  for (auto& [id, watched] : sessions_) {
    const Duration silent = now_ - watched.heard;
    const bool listed = silent > watched.Timeout() / 2 && suspects_.size() < kSuspectsMax;
    if (listed) suspects_.push_back(id);
    if (!listed || silent < watched.Timeout()) {
      watched.overdue_from.reset();
    } else if (!watched.overdue_from) {
      watched.overdue_from = next_poll;
    }
  }
}

std::vector<SessionId> SessionWatch::Expired(PollNumber answered) const {
  std::vector<SessionId> expired;
  for (const SessionId id : suspects_) {
    const auto found = sessions_.find(id);
    if (found == sessions_.end()) continue;
    const std::optional<PollNumber>& from = found->second.overdue_from;
    if (from && *from <= answered) expired.push_back(id);
  }
  return expired;
}

bool SessionWatch::Connected(SessionId session) const {
  return sessions_.at(session).connection != ConnectionId{};
}

std::optional<Iteration> SessionWatch::IterationOf(SessionId session) const {
  return sessions_.at(session).iteration;
}

}  // namespace cr::membership
