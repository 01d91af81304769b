#include "membership/clients/barriers.h"

#include <algorithm>
#include <optional>
#include <string>

#include "membership/state/plurals.h"

namespace cr::membership {
namespace {

// After this long a waiter is told which workers are missing, so that it can name them if its
// deadline passes.
constexpr Duration kBarrierHoldMax = std::chrono::milliseconds(50);

}  // namespace

Status SessionEnded() {
  return Fail(Code::kAborted,
              "the session has ended: it was closed, it was silent for its timeout, or the cluster "
              "rolled back; connect again");
}

void Barriers::Arrive(PendingRequest pending, SessionId worker, std::uint64_t number) {
  const GroupId group = map_store_.draft().Find(worker)->group;
  std::uint64_t& reached = reached_[group][worker];
  reached = std::max(reached, number);
  waiters_[group].push_back({pending, worker, number, now_});
  Recheck(group);
}

Status Barriers::Share(SessionId worker, std::uint64_t number, const std::string& value) {
  const GroupId id = map_store_.draft().Find(worker)->group;
  const GroupInfo& group = map_store_.draft().groups.at(id);
  if (number != group.barriers_passed + 1) return Ok();
  reached_.try_emplace(id);
  return values_[id].Add(*group.Find(worker), value);
}

void Barriers::Collect(PendingRequest pending, SessionId worker, std::uint64_t number) {
  const GroupId group = map_store_.draft().Find(worker)->group;
  reached_.try_emplace(group);
  waiters_[group].push_back({pending, worker, number, now_, /*collects=*/true});
  Recheck(group);
}

void Barriers::Recheck(GroupId group) {
  if (reached_.contains(group)) unchecked_.insert(group);
}

void Barriers::OnGone(ConnectionId connection) {
  for (auto& [group, waiters] : waiters_) {
    std::erase_if(waiters,
                  [&](const Waiter& waiter) { return waiter.pending.connection == connection; });
  }
}

void Barriers::Check(GroupId id) {
  const auto found = map_store_.draft().groups.find(id);
  if (found == map_store_.draft().groups.end()) {
    reached_.erase(id);
    values_.erase(id);
  }
  if (!reached_.contains(id)) return;
  const GroupInfo& group = found->second;
  std::map<SessionId, std::uint64_t>& reached = reached_[id];
  std::erase_if(reached, [&](const auto& worker) {
    return map_store_.draft().GroupOf(worker.first) != &group;
  });

  std::optional<std::uint64_t> slowest;
  std::uint64_t fastest = 0;
  for (const WorkerInfo& worker : group.workers) {
    const std::uint64_t number = reached[worker.session];
    fastest = std::max(fastest, number);
    if (!worker.suspended) slowest = std::min(slowest.value_or(number), number);
  }
  const std::uint64_t passed = slowest.value_or(fastest);
  if (group.started && !group.failed && passed > group.barriers_passed) {
    map_store_.Edit().groups[id].barriers_passed = passed;
    values_.erase(id);
  }
}

Status Barriers::Missing(const GroupInfo& group, GroupId id) const {
  CR_RETURN_IF_ERROR(map_store_.Admit());
  if (!group.started) {
    return Fail(Code::kUnavailable, "the group '{}' has {} of its {}", group.name,
                group.workers.size(), Count(group.size, "worker"));
  }
  const std::map<SessionId, std::uint64_t>& reached = reached_.at(id);
  std::vector<std::string> missing;
  for (const WorkerInfo& worker : group.workers) {
    const auto at = reached.find(worker.session);
    if (worker.suspended || (at != reached.end() && at->second > group.barriers_passed)) continue;
    missing.push_back(
        fmt::format("{} ({})", worker.rank, map_store_.draft().Find(worker.session)->label));
  }
  return Fail(Code::kUnavailable, "barrier {} of the group '{}' waits for {}",
              group.barriers_passed + 1, group.name, Named("rank", missing));
}

Status Barriers::CompleteValues(const GroupInfo& group, GroupId id) {
  if (!group.started || map_store_.starting()) return Missing(group, id);
  SharedValues& values = values_[id];
  std::vector<std::string> missing;
  for (const WorkerInfo* worker : values.Missing(group)) {
    if (reached_[id][worker->session] > group.barriers_passed) {
      return Fail(Code::kFailedPrecondition,
                  "rank {} of the group '{}' is at a plain barrier; every worker must make the "
                  "same broadcast or gather",
                  worker->rank, group.name);
    }
    missing.push_back(
        fmt::format("{} ({})", worker->rank, map_store_.draft().Find(worker->session)->label));
  }
  if (missing.empty()) return values.Seal();
  return Fail(Code::kUnavailable, "barrier {} of the group '{}' waits for {}",
              group.barriers_passed + 1, group.name, Named("rank", missing));
}

std::vector<Barriers::Answer> Barriers::TakeAnswers() {
  std::vector<Answer> answers;
  if (std::exchange(checked_at_, now_) == now_ && unchecked_.empty()) return answers;
  if (!map_store_.starting()) {
    for (const GroupId id : std::exchange(unchecked_, {})) Check(id);
  }
  const ClusterMap& map = map_store_.draft();
  for (auto entry = waiters_.begin(); entry != waiters_.end();) {
    const GroupId id = entry->first;
    std::optional<Status> missing;
    std::optional<Status> collected;
    std::erase_if(entry->second, [&](const Waiter& waiter) {
      const SessionInfo* session = map.Find(waiter.worker);
      if (session == nullptr || session->group != id) {
        answers.push_back({waiter.pending, SessionEnded()});
      } else if (waiter.collects && waiter.number != map.groups.at(id).barriers_passed + 1) {
        answers.push_back({waiter.pending, Fail(Code::kFailedPrecondition,
                                                "barrier {} is not the group's next; a barrier "
                                                "that has timed out must be repeated first",
                                                waiter.number)});
      } else if (waiter.collects) {
        if (!collected) collected = CompleteValues(map.groups.at(id), id);
        if (absl::IsUnavailable(*collected) && now_ - waiter.since < kBarrierHoldMax) return false;
        answers.push_back({waiter.pending, *collected, collected->ok() ? &values_[id] : nullptr});
      } else if (waiter.number <= map.groups.at(id).barriers_passed) {
        answers.push_back({waiter.pending, Ok()});
      } else if (now_ - waiter.since >= kBarrierHoldMax) {
        if (!missing) missing = Missing(map.groups.at(id), id);
        answers.push_back({waiter.pending, *missing});
      } else {
        return false;
      }
      return true;
    });
    entry = entry->second.empty() ? waiters_.erase(entry) : std::next(entry);
  }
  return answers;
}

}  // namespace cr::membership
