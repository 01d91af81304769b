#include "membership/chains/chain_steps.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "core/base/limits.h"

namespace cr::membership {
namespace {

// This limit keeps a target that changes again and again from growing a chain without end.
constexpr std::size_t kMembersMax = 2 * kReplicasMax;

std::size_t PlaceInTarget(const Chain& chain, ServerId server) {
  return std::find(chain.target.begin(), chain.target.end(), server) - chain.target.begin();
}

bool InTarget(const Chain& chain, ServerId server) {
  return PlaceInTarget(chain, server) < chain.target.size();
}

bool HasWitness(const Member& dead, const Chain& chain, const Liveness& live) {
  const PollNumber suspected = live.Of(dead.server).suspected;
  return std::any_of(chain.members.begin(), chain.members.end(), [&](const Member& member) {
    const Liveness::Server& witness = live.Of(member.server);
    // When a manager's own partition heals, servers reconnect one by one. The first to do so is no
    // proof that the others are gone.
    const bool first_back = witness.just_returned && witness.up_from > suspected;
    return member.in_sync && live.Alive(member) && witness.answered >= suspected && !first_back;
  });
}

// Returns the index of the member to remove because of a broken link. The member at the link's
// other end stays, and is the witness.
std::optional<std::size_t> FindCutOffMember(const std::vector<Member>& members,
                                            const Liveness& live) {
  if (live.broken.empty()) return std::nullopt;
  std::optional<std::size_t> worst;
  std::pair<bool, std::ptrdiff_t> worst_blame;
  for (std::size_t i = 0; i < members.size(); ++i) {
    const ServerId server = members[i].server;
    const auto unreachable = [&](const Member& other) {
      return live.Alive(other) && live.Broken(server, other.server);
    };
    if (!live.Alive(members[i]) || std::none_of(members.begin(), members.end(), unreachable)) {
      continue;
    }
    const auto its_own = [&](const Link& link) {
      return link.first == server || link.second == server;
    };
    const std::pair blame(!members[i].in_sync,
                          std::count_if(live.broken.begin(), live.broken.end(), its_own));
    if (!worst || blame >= worst_blame) {
      worst = i;
      worst_blame = blame;
    }
  }
  return worst;
}

}  // namespace

bool IsSettled(const Chain& chain, const Liveness& live) {
  const auto in_place = [&](const Member& member, ServerId wanted) {
    const Liveness::Server& server = live.Of(member.server);
    return member.server == wanted && member.in_sync && server.up && !server.leaving &&
           !server.slow && server.incarnation == member.incarnation;
  };
  return std::equal(chain.members.begin(), chain.members.end(), chain.target.begin(),
                    chain.target.end(), in_place) &&
         !FindCutOffMember(chain.members, live);
}

bool IsDown(const Chain& chain, const Liveness& live) {
  return std::none_of(chain.members.begin(), chain.members.end(),
                      [&](const Member& member) { return member.in_sync && live.Alive(member); });
}

bool AllAlive(const Chain& chain, const Liveness& live) {
  return std::all_of(chain.members.begin(), chain.members.end(),
                     [&](const Member& member) { return live.Alive(member); });
}

std::vector<Member> RemoveFailed(const Chain& chain, const Liveness& live) {
  std::vector<Member> members = chain.members;
  const bool down = IsDown(chain, live);
  std::erase_if(members, [&](const Member& member) {
    if (!member.in_sync) return down || !live.Alive(member);
    return !live.Alive(member) && HasWitness(member, chain, live);
  });
  while (const std::optional<std::size_t> index = FindCutOffMember(members, live)) {
    members.erase(members.begin() + static_cast<std::ptrdiff_t>(*index));
  }
  return members;
}

std::vector<Member> AdvanceToTarget(const Chain& chain, std::uint32_t min_copies,
                                    const Liveness& live) {
  if (!AllAlive(chain, live)) return chain.members;
  const auto staying = [&](const Member& member) { return live.Staying(member.server); };
  const auto replaced = [&](const Member& member) { return !InTarget(chain, member.server); };

  Chain next = chain;
  std::vector<Member>& members = next.members;
  std::optional<Member> joiner;
  if (!members.back().in_sync) {
    if (staying(members.back()) && !replaced(members.back())) joiner = members.back();
    members.pop_back();
  }

  if (!staying(members.front())) {
    // The old head stays for one more step, so that the new head can fetch the deltas that it
    // applied.
    const auto new_head = std::find_if(members.begin(), members.end(), staying);
    std::rotate(members.begin(), new_head, members.end());
  } else {
    for (auto member = members.end(); --member != members.begin();) {
      if (!staying(*member) && members.size() > min_copies) member = members.erase(member);
    }
  }

  // Any change to the chain restarts a copy, so the remaining changes wait until all joiners are
  // in.
  if (joiner) {
    members.push_back(*joiner);
  } else if (members.size() >= kMembersMax) {
    members.erase(std::find_if(members.begin(), members.end(), replaced));
  } else if (!NextJoiner(next, live) && staying(members.front())) {
    const auto arrived = [&](ServerId id) { return next.Find(id) != nullptr && live.Staying(id); };
    if (std::all_of(chain.target.begin(), chain.target.end(), arrived)) {
      std::erase_if(members, [&](const Member& m) { return replaced(m) && staying(m); });
    }
    const auto place = [&](const Member& member) {
      return std::tuple(!staying(member), PlaceInTarget(chain, member.server),
                        chain.Find(member.server) - chain.members.data());
    };
    std::sort(members.begin(), members.end(),
              [&](const Member& a, const Member& b) { return place(a) < place(b); });
  }
  return members;
}

std::optional<Member> NextJoiner(const Chain& chain, const Liveness& live,
                                 const std::function<bool(ServerId)>& has_capacity) {
  if (!chain.members.back().in_sync || chain.members.size() >= kMembersMax ||
      !AllAlive(chain, live)) {
    return std::nullopt;
  }
  for (const ServerId server : chain.target) {
    const auto in_the_way = [&](const Member& member) {
      return member.server == server || live.Broken(member.server, server);
    };
    if (live.Staying(server) && (!has_capacity || has_capacity(server)) &&
        std::none_of(chain.members.begin(), chain.members.end(), in_the_way)) {
      return Member{server, live.Of(server).incarnation, false};
    }
  }
  return std::nullopt;
}

bool BelowMinCopies(const Chain& chain, std::uint32_t min_copies, const Liveness& live) {
  const auto wanted = std::count_if(chain.target.begin(), chain.target.end(),
                                    [&](ServerId server) { return live.Staying(server); });
  const auto others =
      std::count_if(chain.members.begin(), chain.members.end(), [&](const Member& member) {
        return member.in_sync && live.Alive(member) && live.Staying(member.server) &&
               !InTarget(chain, member.server);
      });
  return wanted + others < min_copies;
}

}  // namespace cr::membership
