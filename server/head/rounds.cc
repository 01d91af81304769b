#include "server/head/rounds.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "core/base/floats.h"

namespace cr::server {
namespace {

void AddTo(float* __restrict sums, const float* __restrict values, std::size_t count) {
#pragma omp simd
  for (std::size_t i = 0; i < count; ++i) sums[i] += values[i];
}

// Rows take only finite values, and a sum of finite values need not be.
void UpdateWhereFinite(Keys keys, std::span<const float> sums, std::uint32_t dim, Rows& rows,
                       std::vector<Key>& overflowed) {
  for (std::size_t at = 0; at < keys.count;) {
    const std::size_t good = FindNotFinite(sums.subspan(at * dim)) / dim;
    if (good > 0) {
      const Keys part = keys.list.empty() ? Keys::Run(keys.first + at, good)
                                          : Keys::List(keys.list.subspan(at, good));
      const std::vector<Key> left_out = rows.Update(part, sums.data() + at * dim);
      overflowed.insert(overflowed.end(), left_out.begin(), left_out.end());
    }
    at += good;
    if (at < keys.count) overflowed.push_back(keys[at]);
    ++at;
  }
}

// Whether every rank pushed the same runs of keys, as the ranks of a dense model do.
bool SameRuns(const Rounds::Round& round) {
  const auto same = [](const Write& a, const Write& b) {
    return a.keys.list.empty() && b.keys.list.empty() && a.keys.first == b.keys.first &&
           a.keys.count == b.keys.count;
  };
  return std::all_of(round.begin(), round.end(), [&](const std::vector<Write>& rank) {
    return std::equal(rank.begin(), rank.end(), round[0].begin(), round[0].end(), same);
  });
}

}  // namespace

bool Rounds::Continues(const Write& write) const {
  const auto slot = slots_.find(write.session);
  return slot != slots_.end() && !slot->second.ends() &&
         slot->second.writes.back().sequence == write.previous &&
         slot->second.writes.back().origin.connection == write.origin.connection;
}

void Rounds::Add(Write write) {
  if (!Continues(write) && slots_.contains(write.session)) {
    DropIf([&](const Write& held) { return held.session == write.session; },
           [&](const Origin& origin) { replies_.Resend(origin); });
  }
  if (!replies_.Move(write.origin, Account::kSlots)) {
    // It stays among the slices that are held, so a client that goes on is soon told to wait.
    write.Refuse(Fail(Code::kResourceExhausted,
                      "an iteration of a sequential table is too large for a server to hold"));
  }
  slots_[write.session].writes.push_back(std::move(write));
}

const Rounds::Slot* Rounds::Ending(SessionId session, const RangeIteration& ends) const {
  const auto slot = slots_.find(session);
  return slot != slots_.end() && slot->second.ends() == ends ? &slot->second : nullptr;
}

std::optional<Blocker> Rounds::BlockerOf(const Slot& slot, const GroupInfo& group,
                                         const Shard& shard) const {
  const RangeIteration& ends = *slot.ends();
  for (const WorkerInfo& worker : group.workers) {
    if (Ending(worker.session, ends) != nullptr) continue;
    // A rank that is already past this iteration had no rows here.
    const Iteration clock = shard.ClockOf(worker, ends.range);
    if (clock < ends.iteration) return Blocker{worker.session, clock};
  }
  return std::nullopt;
}

std::optional<Rounds::Round> Rounds::TakeReady(const Shard& shard, const ClusterMap& map) {
  // Slots of one round have the same blocker, and mostly there is just one round.
  std::optional<RangeIteration> checked;
  std::optional<Blocker> blocker;
  for (auto& [session, slot] : slots_) {
    const GroupInfo* group = map.GroupOf(session);
    if (!slot.ends() || group == nullptr || !group->started || group->failed) continue;
    if (checked != slot.ends()) blocker = BlockerOf(slot, *group, shard);
    checked = slot.ends();
    if (blocker) {
      slot.wait.On(*blocker);
      continue;
    }
    Round round;
    for (const WorkerInfo& worker : group->workers) {
      if (Ending(worker.session, *checked) == nullptr) continue;
      round.push_back(std::move(slots_.extract(worker.session).mapped().writes));
    }
    return round;
  }
  return std::nullopt;
}

void Rounds::OnTick() {
  for (auto& [session, slot] : slots_) {
    if (slot.ends() && slot.wait.Tick())
      replies_.Waiting(slot.writes.back().origin, slot.wait.blocker());
  }
}

std::vector<Key> ApplyRound(const Rounds::Round& round, std::uint32_t dim, Rows& rows) {
  // Both ways, a sum starts as the first rank's value, not as zero, so they give the same bits.
  std::vector<float> sums;
  std::vector<Key> overflowed;
  if (SameRuns(round)) {
    for (std::size_t part = 0; part < round[0].size(); ++part) {
      const Write& first = round[0][part];
      sums.assign(first.values.begin(), first.values.end());
      for (std::size_t rank = 1; rank < round.size(); ++rank) {
        AddTo(sums.data(), round[rank][part].values.data(), sums.size());
      }
      UpdateWhereFinite(first.keys, sums, dim, rows, overflowed);
    }
    return overflowed;
  }

  std::size_t most = 0;
  for (const std::vector<Write>& rank : round) {
    std::size_t count = 0;
    for (const Write& write : rank) count += write.keys.count;
    most = std::max(most, count);
  }
  std::vector<Key> keys;
  absl::flat_hash_map<Key, std::size_t> places(most);
  for (const std::vector<Write>& rank : round) {
    for (const Write& write : rank) {
      for (std::size_t i = 0; i < write.keys.count; ++i) {
        const float* values = write.values.data() + i * dim;
        const auto [place, added] = places.try_emplace(write.keys[i], keys.size());
        if (added) {
          keys.push_back(write.keys[i]);
          sums.insert(sums.end(), values, values + dim);
        } else {
          AddTo(sums.data() + place->second * dim, values, dim);
        }
      }
    }
  }
  UpdateWhereFinite(Keys::List(keys), sums, dim, rows, overflowed);
  return overflowed;
}

}  // namespace cr::server
