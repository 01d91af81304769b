#include "membership/servers/commit_tracker.h"

#include <algorithm>

#include "core/proto/manager.pb.h"
#include "membership/servers/provenance.h"

namespace cr::membership {

void CommitTracker::OnRegister(LaneId lane, const pb::Register& registration) {
  const Holdings holdings(registration.holdings());
  Commits commits;
  for (const auto& [arc, holding] : holdings.listed()) commits[arc] = holding.committed;
  Replace(lane, std::move(commits));
}

void CommitTracker::OnHeartbeat(LaneId lane, MapVersion version, const pb::Heartbeat& heartbeat) {
  Commits commits;
  for (const pb::Heartbeat::Commit& commit : heartbeat.commits()) {
    commits[ArcId{commit.arc()}] = {Epoch{commit.birth()}, DeltaIndex{commit.index()}};
  }
  Replace(lane, std::move(commits));
  // Missing pushes from before the last rollback are ignored, since it ended their sessions.
  if (version < map_.root.rollback.version) return;
  for (const std::uint32_t arc : heartbeat.missing_pushes()) {
    if (arc < map_.chains.size()) changed_ |= losses_.missed.insert(ArcId{arc}).second;
  }
}

void CommitTracker::OnRefused(MapVersion version, const pb::Register& registration) {
  // A server that a recovery went without proves nothing: it may have numbered its deltas in a
  // history of its own.
  const auto recovered_since = [&](const ManagerRun& run) {
    return run.recovered && run.first > version;
  };
  if (std::ranges::any_of(map_.root.runs, recovered_since)) return;
  for (const Holdings& holdings :
       {Holdings(registration.loaded()), Holdings(registration.holdings())}) {
    for (const auto& [arc, holding] : holdings.listed()) {
      marks_.Advance(arc, holding.committed);
      CheckForLoss(arc, holding.committed);
    }
  }
}

void CommitTracker::Replace(LaneId lane, Commits commits) {
  commits.erase(commits.lower_bound(ArcId{map_.settings().arcs}), commits.end());
  const Commits& current = commits_[lane] = std::move(commits);
  const ServerId server = lane.first;
  for (const auto& [arc, committed] : current) {
    marks_.Advance(arc, committed);
    if (!HeldBack(server, arc)) continue;
    CheckForLoss(arc, committed);
    changed_ |= map_.chain(arc).Find(server) != nullptr;
  }
}

void CommitTracker::CheckForLoss(ArcId arc, Position committed) {
  if (Raw(arc) >= map_.chains.size()) return;
  const PastRevival* revival = map_.chain(arc).RevivalLacking(committed);
  if (revival == nullptr || revival->kind != PastRevival::Kind::kLossless) return;
  losses_.lacked.emplace_back(arc, committed);
  changed_ = true;
}

std::optional<Position> CommitTracker::HeldBack(ServerId server, ArcId arc) const {
  const Chain& chain = map_.chain(arc);
  if (chain.revivals.empty()) return std::nullopt;
  const auto lane = commits_.find({server, map_.Find(server)->LaneOf(arc)});
  if (lane == commits_.end()) return std::nullopt;
  const auto found = lane->second.find(arc);
  if (found == lane->second.end() || chain.RevivalLacking(found->second) == nullptr)
    return std::nullopt;
  return found->second;
}

std::vector<ArcId> CommitTracker::ArcsHeldBack(ServerId server) const {
  std::vector<ArcId> arcs;
  for (auto lane = commits_.lower_bound({server, 0});
       lane != commits_.end() && lane->first.first == server; ++lane) {
    for (const auto& [arc, committed] : lane->second) {
      if (HeldBack(server, arc)) arcs.push_back(arc);
    }
  }
  std::ranges::sort(arcs);
  return arcs;
}

}  // namespace cr::membership
