#include "membership/clients/sessions.h"

#include <algorithm>
#include <vector>

#include "core/base/limits.h"
#include "core/base/log_event.h"
#include "membership/clients/tables.h"
#include "membership/state/plurals.h"

namespace cr::membership {
namespace {

// A shorter timeout could end a session between two pings.
constexpr Duration kTimeoutMin = 3 * kPingInterval;
constexpr Duration kTimeoutMax = std::chrono::hours(24 * 365);
// This bounds the size of a session, its worker and its group in an encoded map, not counting
// names.
constexpr std::size_t kSessionBytes = 160;
constexpr std::size_t kTableUseBytes = 8;

Status CheckOpenRequest(const Sessions::OpenRequest& request) {
  constexpr Code kBad = Code::kInvalidArgument;
  if (request.session == SessionId{}) return Fail(kBad, "a session's id must not be 0");
  if (request.timeout <= Duration{}) return Fail(kBad, "a session's timeout must be above 0");
  if (!request.label.empty()) CR_RETURN_IF_ERROR(CheckName("client", request.label));
  if (request.group.empty()) return Ok();
  CR_RETURN_IF_ERROR(CheckName("group", request.group));
  if (request.size == 0 || request.size > kSessionsMax) {
    return Fail(kBad, "a group's size must be from 1 to {}, not {}", kSessionsMax, request.size);
  }
  if (request.rank && *request.rank >= request.size) {
    return Fail(kBad, "the rank must be below the group's size, {}, not {}", request.size,
                *request.rank);
  }
  return Ok();
}

void LogDeparture(const ClusterMap& map, SessionId session, std::string_view verb,
                  std::string_view why) {
  const GroupInfo& group = *map.GroupOf(session);
  const std::uint32_t rank = group.Find(session)->rank;
  LogEvent({"worker_left", {}, group.name, rank},
           fmt::format("rank {} ({}) {} the group '{}'", rank, map.Find(session)->label, verb,
                       group.name),
           why);
}

void LogGroupEnded(const GroupInfo& group) {
  LogEvent({"group_ended", {}, group.name}, fmt::format("the group '{}' has ended", group.name),
           "its last worker has left");
}

}  // namespace

void Sessions::Start() {
  for (const auto& [id, session] : map().sessions) watch_.Add(id, session.timeout);
}

GroupId Sessions::GroupNamed(std::string_view name) const {
  for (const auto& [id, group] : map().groups) {
    if (group.name == name) return id;
  }
  return {};
}

const TableSpec* Sessions::SequentialTable(const GroupInfo& group) const {
  for (const TableId id : group.tables) {
    if (const TableSpec* table = map().Find(id); table->mode == Mode::kSequential) return table;
  }
  return nullptr;
}

bool Sessions::Abandoned(const GroupInfo& group) const {
  return std::none_of(group.workers.begin(), group.workers.end(),
                      [&](const WorkerInfo& worker) { return watch_.Connected(worker.session); });
}

Result<Iteration> Sessions::StartIteration(const GroupInfo& group) const {
  std::optional<Iteration> slowest;
  Iteration fastest = 0;
  for (const WorkerInfo& worker : group.workers) {
    const std::optional<Iteration> told = watch_.IterationOf(worker.session);
    if (!told && !worker.suspended) {
      return Fail(Code::kUnavailable, "the manager has yet to hear from rank {} of the group '{}'",
                  worker.rank, group.name);
    }
    const Iteration at = std::max(told.value_or(0), worker.start);
    if (at == kIterationFinished) continue;
    fastest = std::max(fastest, at);
    if (!worker.suspended) slowest = std::min(slowest.value_or(at), at);
  }
  // If all workers are suspended, a start below the fastest would hold up the next one to resume.
  return slowest.value_or(fastest);
}

Result<WorkerInfo> Sessions::AssignRank(const OpenRequest& request, const GroupInfo& group) const {
  // A job that was killed and restarted finds its old workers here, until their sessions time out.
  const auto wait_for = [&](const WorkerInfo& worker) {
    return Fail(
        Code::kUnavailable,
        "the group '{}' still has rank {} ({}), which is disconnected and about to time out",
        group.name, worker.rank, map().Find(worker.session)->label);
  };
  if (Abandoned(group)) return wait_for(group.workers.front());
  if (group.failed) {
    return Fail(Code::kUnavailable,
                "the group '{}' has failed, and its rank {} ({}) has yet to leave", group.name,
                group.workers.front().rank, map().Find(group.workers.front().session)->label);
  }
  if (request.size != group.size) {
    return Fail(Code::kAlreadyExists, "the group '{}' has size {}, not {}", group.name, group.size,
                request.size);
  }
  if (const TableSpec* table = group.started ? SequentialTable(group) : nullptr) {
    return Fail(Code::kFailedPrecondition,
                "the group '{}' has started and uses the sequential table '{}', so nobody can join",
                group.name, table->name);
  }
  WorkerInfo joiner{request.session, request.rank.value_or(0)};
  for (const WorkerInfo& worker : group.workers) {
    const bool taken = worker.rank == joiner.rank;
    if (!watch_.Connected(worker.session) && (taken || !group.started)) return wait_for(worker);
    if (!taken) continue;
    if (request.rank) {
      return Fail(Code::kFailedPrecondition, "rank {} of the group '{}' is taken by {}",
                  joiner.rank, group.name, map().Find(worker.session)->label);
    }
    ++joiner.rank;
  }
  if (group.started) {
    const Result<Iteration> start = StartIteration(group);
    if (!start.ok()) return start.status();
    joiner.start = *start;
  }
  return joiner;
}

Status Sessions::Open(const OpenRequest& request) {
  CR_RETURN_IF_ERROR(CheckOpenRequest(request));
  if (map().Find(request.session) != nullptr) {
    const GroupInfo* group = map().GroupOf(request.session);
    if ((group == nullptr ? "" : group->name) == request.group) return Ok();
    return Fail(Code::kAlreadyExists, "the session is already open, and not in that group");
  }
  CR_RETURN_IF_ERROR(map_store_.Admit());
  if (map().sessions.size() >= kSessionsMax) {
    return Fail(Code::kResourceExhausted, "a cluster has at most {} sessions; close some clients",
                kSessionsMax);
  }
  GroupId group_id = request.group.empty() ? GroupId{} : GroupNamed(request.group);
  const Result<WorkerInfo> worker = group_id == GroupId{}
                                        ? WorkerInfo{request.session, request.rank.value_or(0)}
                                        : AssignRank(request, map().groups.at(group_id));
  if (!worker.ok()) return worker.status();
  CR_RETURN_IF_ERROR(map_store_.Admit(kSessionBytes + request.label.size() + request.group.size()));

  ClusterMap& draft = map_store_.Edit();
  if (!request.group.empty()) {
    if (group_id == GroupId{}) {
      group_id = draft.root.last_group = Next(draft.root.last_group);
      draft.groups[group_id] = {request.group, request.size};
    }
    GroupInfo& group = draft.groups[group_id];
    const auto before = [&](const WorkerInfo& other) { return other.rank < worker->rank; };
    group.workers.insert(std::partition_point(group.workers.begin(), group.workers.end(), before),
                         *worker);
    std::erase_if(group.lost, [&](const LostRank& lost) { return lost.rank == worker->rank; });
    LogEvent(
        {"worker_joined", {}, group.name, worker->rank},
        fmt::format("rank {} ({}) joins the group '{}'", worker->rank, request.label, group.name),
        group.started ? fmt::format("it has asked to, late, at iteration {}", worker->start)
                      : fmt::format("it has asked to, as {} of {}", group.workers.size(),
                                    Count(group.size, "worker")));
    if (!group.started && group.workers.size() == group.size) {
      group.started = true;
      LogEvent({"group_started", {}, group.name}, fmt::format("the group '{}' starts", group.name),
               fmt::format("it has its {}", Count(group.size, "worker")));
    }
    barriers_.Recheck(group_id);
  }
  const Duration timeout = std::clamp(request.timeout, kTimeoutMin, kTimeoutMax);
  draft.sessions[request.session] = {request.label, timeout, group_id, map_store_.next_version()};
  watch_.Add(request.session, timeout);
  watch_.SetIteration(request.session, worker->start);
  return Ok();
}

void Sessions::FailIfSequentialAndShort(GroupInfo& group) const {
  const TableSpec* table = SequentialTable(group);
  if (group.failed || group.lost.empty() || table == nullptr) return;
  group.failed = true;
  const LostRank& lost = group.lost.front();
  LogEvent({"group_failed", {}, group.name, lost.rank, LogLevel::kWarning},
           fmt::format("the group '{}' fails", group.name),
           fmt::format("it uses the sequential table '{}', and has lost rank {} ({})", table->name,
                       lost.rank, lost.label));
}

void Sessions::End(SessionId session, bool unfinished) {
  ClusterMap& draft = map_store_.Edit();
  const GroupId group = draft.sessions.at(session).group;
  const std::string label = draft.sessions.at(session).label;
  draft.sessions.erase(session);
  watch_.Remove(session);
  DropOrphanedTables(map_store_);
  if (group == GroupId{}) return;
  GroupInfo& info = draft.groups.at(group);
  if (unfinished && info.started && !info.failed)
    info.lost.push_back({info.Find(session)->rank, label});
  std::erase_if(info.workers, [&](const WorkerInfo& worker) { return worker.session == session; });
  if (info.workers.empty()) {
    LogGroupEnded(info);
    draft.groups.erase(group);
  } else {
    FailIfSequentialAndShort(info);
  }
  barriers_.Recheck(group);
}

Status Sessions::Close(SessionId session, bool unfinished) {
  if (map().Find(session) == nullptr) return Ok();
  CR_RETURN_IF_ERROR(map_store_.Admit());
  if (map().GroupOf(session) != nullptr) {
    LogDeparture(
        map(), session, "leaves",
        unfinished ? "it has closed its session without finishing" : "it has closed its session");
  }
  End(session, unfinished);
  return Ok();
}

void Sessions::Expire(PollNumber answered) {
  for (const SessionId session : watch_.Expired(answered)) {
    if (map().GroupOf(session) != nullptr) {
      LogDeparture(map(), session, "is removed from", "nobody hears it");
    } else {
      LogEvent({"session_expired"},
               fmt::format("the session of {} is ended", map().Find(session)->label),
               "nobody hears it");
    }
    ++expired_;
    End(session, /*unfinished=*/true);
  }
}

void Sessions::EndAll() {
  ClusterMap& draft = map_store_.Edit();
  for (const auto& [id, session] : draft.sessions) watch_.Remove(id);
  for (const auto& [id, group] : draft.groups) {
    for (const WorkerInfo& worker : group.workers) {
      LogDeparture(draft, worker.session, "is removed from", "a rollback ends every session");
    }
    LogGroupEnded(group);
    barriers_.Recheck(id);
  }
  draft.sessions.clear();
  draft.groups.clear();
  DropOrphanedTables(map_store_);
}

Status Sessions::CheckInOrder(SessionId session, std::uint64_t request, TableId table) {
  if (map().Find(session) == nullptr || map().Find(table) == nullptr) return Ok();
  std::uint64_t& latest = watch_.Latest(session, SessionWatch::RequestKind::kConfigure, table);
  if (request < latest) return Superseded();
  latest = request;
  return Ok();
}

Status Sessions::CheckWorker(SessionId session) const {
  if (map().Find(session) == nullptr) return SessionEnded();
  if (map().GroupOf(session) != nullptr) return Ok();
  return Fail(Code::kFailedPrecondition, "the session is in no group; join one first");
}

Status Sessions::UseTable(SessionId session, TableId table) {
  CR_RETURN_IF_ERROR(CheckWorker(session));
  const TableSpec* spec = map().Find(table);
  if (spec == nullptr) return Fail(Code::kNotFound, "there is no table {}", Raw(table));
  const GroupInfo& group = *map().GroupOf(session);
  if (group.Uses(table)) return Ok();
  if (spec->mode == Mode::kSequential) {
    for (const auto& [id, other] : map().groups) {
      if (!other.Uses(table)) continue;
      if (other.failed) {
        return Fail(Code::kUnavailable,
                    "the sequential table '{}' is in use by the group '{}', which has failed and "
                    "is about to end",
                    spec->name, other.name);
      }
      const bool abandoned = Abandoned(other);
      return Fail(abandoned ? Code::kUnavailable : Code::kFailedPrecondition,
                  "the sequential table '{}' is in use by the group '{}', {}", spec->name,
                  other.name,
                  abandoned ? "which is disconnected and about to time out"
                            : "and takes one group at a time");
    }
    for (const WorkerInfo& worker : group.workers) {
      if (!worker.suspended) continue;
      return Fail(Code::kFailedPrecondition,
                  "the group '{}' cannot use the sequential table '{}' while rank {} is suspended",
                  group.name, spec->name, worker.rank);
    }
  }
  CR_RETURN_IF_ERROR(map_store_.Admit(kTableUseBytes));
  GroupInfo& changed = map_store_.Edit().groups.at(map().Find(session)->group);
  changed.tables.push_back(table);
  FailIfSequentialAndShort(changed);
  return Ok();
}

Status Sessions::Suspend(SessionId session, std::uint64_t request, bool suspended,
                         Iteration iteration) {
  CR_RETURN_IF_ERROR(CheckWorker(session));
  if (iteration < 0 || iteration == kIterationFinished) {
    return Fail(Code::kInvalidArgument, "the iteration {} is out of range", iteration);
  }
  std::uint64_t& latest = watch_.Latest(session, SessionWatch::RequestKind::kSuspend);
  if (request < latest) return Ok();
  latest = request;
  watch_.SetIteration(session, iteration);
  const GroupId id = map().Find(session)->group;
  const GroupInfo& group = map().groups.at(id);
  WorkerInfo changed = *group.Find(session);
  if (std::exchange(changed.suspended, suspended) == suspended) return Ok();
  if (!suspended) {
    const Result<Iteration> slowest = StartIteration(group);
    if (!slowest.ok()) return slowest.status();
    changed.start = std::max({changed.start, iteration, *slowest});
  } else if (const TableSpec* table = SequentialTable(group)) {
    return Fail(Code::kFailedPrecondition,
                "the group '{}' uses the sequential table '{}', so no worker can be suspended",
                group.name, table->name);
  }
  CR_RETURN_IF_ERROR(map_store_.Admit());
  for (WorkerInfo& worker : map_store_.EditAllButInputs().groups.at(id).workers) {
    if (worker.session == session) worker = changed;
  }
  barriers_.Recheck(id);
  return Ok();
}

}  // namespace cr::membership
