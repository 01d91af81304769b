#include "membership/servers/revival.h"

#include <algorithm>
#include <tuple>

namespace cr::membership {
namespace {

// A tie goes to the server that comes first in the target, which saves moving the arc later.
std::optional<ServerId> MostAdvanced(const Chain& chain, std::span<const ServerId> servers,
                                     const HoldingOf& holding_of) {
  if (servers.empty()) return std::nullopt;
  const auto rank = [&](ServerId server) {
    const Holding holding = holding_of(server);
    const auto wanted = std::find(chain.target.begin(), chain.target.end(), server);
    return std::tuple(holding.complete, holding.complete ? holding.position : Position{},
                      chain.target.end() - wanted);
  };
  return *std::max_element(servers.begin(), servers.end(),
                           [&](ServerId a, ServerId b) { return rank(a) < rank(b); });
}

}  // namespace

std::optional<Revival> ChooseReviver(const Chain& chain, Position mark, const Liveness& live,
                                     const HoldingOf& holding_of) {
  std::vector<ServerId> complete;
  std::size_t lossless = 0;
  bool all_back = true;
  bool more_may_follow = false;
  bool seen_to_exit = false;
  bool old_copy = false;
  for (const Member& member : chain.members) {
    if (!member.in_sync) continue;
    const Liveness::Server& server = live.Of(member.server);
    all_back = all_back && server.up;
    more_may_follow = more_may_follow || server.just_returned;
    seen_to_exit = seen_to_exit || server.seen_to_exit == member.incarnation;
    const Holding holding = server.up ? holding_of(member.server) : Holding{};
    if (!holding.complete) continue;
    complete.push_back(member.server);
    lossless += holding.lossless && holding.position >= mark ? 1 : 0;
    old_copy = old_copy || (holding.lossless && holding.position < mark);
  }
  const std::optional<ServerId> best = MostAdvanced(chain, complete, holding_of);
  if (!best) return std::nullopt;
  const Position position = holding_of(*best).position;
  if (lossless > 0 && (all_back || (!more_may_follow && (lossless > 1 || seen_to_exit)))) {
    return Revival{*best, position, PastRevival::Kind::kLossless};
  }
  if (all_back && !old_copy) return Revival{*best, position, PastRevival::Kind::kRollback};
  return std::nullopt;
}

std::optional<Revival> ForceReviver(const Chain& chain, std::span<const ServerId> servers,
                                    bool empty, const HoldingOf& holding_of) {
  const std::optional<ServerId> server = MostAdvanced(chain, servers, holding_of);
  if (!server) return std::nullopt;
  const Holding holding = holding_of(*server);
  // Index 0 counts as empty: every server that never held an arc has it complete at that index.
  if (!empty && (!holding.complete || holding.position.index == DeltaIndex{})) return std::nullopt;
  return Revival{*server, holding.position, PastRevival::Kind::kOrdered};
}

void RecordRevival(const PastRevival& revival, Chain& chain) {
  using Kind = PastRevival::Kind;
  std::vector<PastRevival>& revivals = chain.revivals;
  if (revival.kind == Kind::kOrdered) DiscardHeldBack(revival.position, chain);
  // If no delta was made between two revivals, the later record can replace the earlier.
  const auto superseded = [&](const PastRevival& past) {
    return revival.position.birth < past.epoch &&
           (past.kind == Kind::kLossless ||
            (past.kind == revival.kind && past.position == revival.position));
  };
  while (!revivals.empty() && superseded(revivals.back())) revivals.pop_back();
  revivals.push_back(revival);
  if (revivals.size() <= kRevivalsKept) return;
  // The two oldest records are merged in a way that misses no loss. The merged record may hold back
  // a replica that is merely very old, so it is never marked lossless, which would make that
  // replica proof of a new loss.
  const bool ordered = revivals[0].kind == Kind::kOrdered && revivals[1].kind == Kind::kOrdered;
  revivals[1] = {revivals[1].epoch, std::min(revivals[0].position, revivals[1].position),
                 ordered ? Kind::kOrdered : Kind::kRollback};
  revivals.erase(revivals.begin());
}

void DiscardHeldBack(Position committed, Chain& chain) {
  if (const PastRevival* lacking = chain.RevivalLacking(committed)) {
    chain.revivals[lacking - chain.revivals.data()].kind = PastRevival::Kind::kOrdered;
  }
}

}  // namespace cr::membership
