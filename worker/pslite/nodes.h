#pragma once

#include <fmt/format.h>

#include <string>
#include <utility>
#include <vector>

#include <ps/internal/postoffice.h>

// The ids and names of a job's nodes.
namespace cr::pslite {

// The values are those of the groups.
enum class Role { kScheduler = 1, kServer = 2, kWorker = 4 };
inline constexpr int kEveryNode = 7;

inline Role RoleOf(int node) {
  if (node == ps::kScheduler) return Role::kScheduler;
  return node % 2 == 0 ? Role::kServer : Role::kWorker;
}

inline bool InGroup(Role role, int group) { return (static_cast<int>(role) & group) != 0; }

inline int NodeOf(Role role, int rank) {
  if (role == Role::kScheduler) return ps::kScheduler;
  return role == Role::kServer ? ps::Postoffice::ServerRankToID(rank)
                               : ps::Postoffice::WorkerRankToID(rank);
}

inline const char* NameOf(Role role) {
  if (role == Role::kScheduler) return "scheduler";
  return role == Role::kServer ? "server" : "worker";
}

inline std::string NameOf(int node) {
  if (node == ps::kScheduler) return "the scheduler";
  return fmt::format("{} {}", NameOf(RoleOf(node)), ps::Postoffice::IDtoRank(node));
}

// To be thrown at a caller.
template <typename... Args>
dmlc::Error Mistake(fmt::format_string<Args...> format, Args&&... args) {
  return dmlc::Error(fmt::format(format, std::forward<Args>(args)...));
}

struct JobSize {
  int Count(Role role) const {
    if (role == Role::kScheduler) return 1;
    return role == Role::kServer ? servers : workers;
  }

  bool Has(int node) const {
    return node == ps::kScheduler || (node >= NodeOf(Role::kServer, 0) &&
                                      ps::Postoffice::IDtoRank(node) < Count(RoleOf(node)));
  }

  // `id` is a group or a node.
  std::vector<int> Nodes(int id) const {
    if (Has(id)) return {id};
    if (id < 1 || id > kEveryNode) throw Mistake("the job has no node or group with the id {}", id);
    std::vector<int> nodes;
    for (const Role role : {Role::kWorker, Role::kServer, Role::kScheduler}) {
      for (int rank = 0; InGroup(role, id) && rank < Count(role); ++rank) {
        nodes.push_back(NodeOf(role, rank));
      }
    }
    return nodes;
  }

  std::vector<ps::Range> KeyRanges() const {
    const ps::Key width = ps::kMaxKey / static_cast<ps::Key>(servers);
    std::vector<ps::Range> ranges(servers);
    for (std::size_t rank = 0; rank < ranges.size(); ++rank) {
      ranges[rank] = {rank * width, (rank + 1) * width};
    }
    return ranges;
  }

  int servers = 0;
  int workers = 0;
};

}  // namespace cr::pslite
