#include "worker/pslite/scheduler.h"

#include <absl/strings/str_split.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "worker/pslite/host.h"
#include "worker/pslite/notice.h"

namespace cr::pslite {
namespace {

constexpr Duration kSuspicionDelay = std::chrono::seconds(2);
// The manager's view lags a little, so one look that finds an arc missing proves nothing.
constexpr int kBrokenLooksMax = 8;

std::string SizeText(const JobSize& size) {
  return fmt::format("DMLC_NUM_SERVER={} and DMLC_NUM_WORKER={}", size.servers, size.workers);
}

}  // namespace

std::string JoinText(const JobSize& size, const Endpoint& endpoint) {
  std::array<char, 128> host{};
  gethostname(host.data(), host.size() - 1);
  return fmt::format("{}\n{} {:d}\nprocess {} on {}", SizeText(size), endpoint.address,
                     endpoint.verbs, getpid(), host.data());
}

std::string Scheduler::Member::Name() const {
  return fmt::format("{} ({})", node != 0 ? NameOf(node) : fmt::format("a {}", NameOf(role)),
                     label);
}

void Scheduler::OnMessage(ConnectionId connection, const Message& message) {
  const Header& header = message.header;
  if (header.kind == Kind::kJoin) return Join(connection, message);
  const auto found = members_.find(connection);
  if (found == members_.end()) return;
  Member& member = found->second;
  switch (header.kind) {
    case Kind::kBarrier:
      member.arrivals[header.head & kEveryNode].push_back(header.timestamp);
      return CheckBarrier(header.head & kEveryNode);
    case Kind::kLost:
      return suspicions_.push_back(
          {connection, header.node, std::string(message.text()), now_ + kSuspicionDelay});
    case Kind::kDeclare:
      member.rules[header.app] = message.text();
      member.has_own_handler = member.has_own_handler || message.text().empty();
      return Decide(header.app);
    case Kind::kOwnHandler:
      member.has_own_handler = true;
      return;
    case Kind::kAsk:
      return Decide(header.app);
    case Kind::kFinalizing:
      member.finalizing = true;
      return DecideAll();
    case Kind::kBye:
      member.state = State::kLeft;
      return CheckBarriers();
    default:
      return;
  }
}

int Scheduler::Seats(Role role) const {
  int seats = 0;
  for (const auto& [connection, member] : members_) seats += member.role == role ? member.seats : 0;
  return seats;
}

void Scheduler::Join(ConnectionId connection, const Message& message) {
  const auto role = static_cast<Role>(message.header.head);
  const std::vector<std::string> lines = absl::StrSplit(std::string(message.text()), '\n');
  const bool valid =
      lines.size() == 3 && (connection == kSelf || role == Role::kServer || role == Role::kWorker);
  // A process that finds the job ending is of the next job at this address, and will try again.
  const auto ending = [](const auto& each) {
    return each.second.finalizing && each.second.state == State::kLeft;
  };
  if (!valid || (connection != kSelf && std::ranges::any_of(members_, ending))) {
    if (!members_.contains(connection)) links_.Close(connection);
    return;
  }
  const auto refuse = [&](const std::string& reason) {
    links_.Send(connection, WithText({.kind = Kind::kAbort}, reason));
  };
  if (lines[0] != SizeText(size_)) {
    return refuse(
        fmt::format("this process has {}, but its scheduler has {}", lines[0], SizeText(size_)));
  }
  if (Seats(role) == size_.Count(role)) {
    return refuse(fmt::format(
        "the job has no place for another {}: it has {}, and each customer id that is started "
        "takes a place; another job needs its own DMLC_PS_ROOT_PORT",
        NameOf(role), SizeText(size_)));
  }
  ++members_.try_emplace(connection, Member{role, lines[1], lines[2]}).first->second.seats;
  links_.Watch(connection, silence_max_);
  const auto full = [&](Role each) { return Seats(each) == size_.Count(each); };
  if (full(Role::kScheduler) && full(Role::kServer) && full(Role::kWorker)) SendRoster();
}

// Each process's first seat gives its rank, and the further seats take the ranks after those.
void Scheduler::SendRoster() {
  started_ = true;
  std::map<Role, int> ranks;
  std::string roster;
  const auto list = [&](const Member& member, int node) {
    roster += fmt::format("{} {} {}\n", node, member.node, member.endpoint);
  };
  for (auto& [connection, member] : members_) {
    member.node = NodeOf(member.role, ranks[member.role]++);
    list(member, member.node);
  }
  for (const auto& [connection, member] : members_) {
    for (int seat = 1; seat < member.seats; ++seat) {
      list(member, NodeOf(member.role, ranks[member.role]++));
    }
  }
  Message message = WithText({.kind = Kind::kRoster}, roster);
  for (const auto& [connection, member] : members_) {
    message.header.node = member.node;
    links_.Send(connection, message);
  }
  DecideAll();
}

void Scheduler::Tell(int group, const Message& message) {
  for (const auto& [connection, member] : members_) {
    if (member.state == State::kLive && InGroup(member.role, group)) {
      links_.Send(connection, message);
    }
  }
}

void Scheduler::CheckBarrier(int group) {
  const Member* waiting = nullptr;
  const Member* left = nullptr;
  bool complete = started_;
  for (auto& [connection, member] : members_) {
    if (!InGroup(member.role, group) || member.state == State::kDead) continue;
    const std::deque<int>& arrivals = member.arrivals[group];
    if (!arrivals.empty()) waiting = &member;
    if (member.state == State::kLeft) left = &member;
    complete = complete && std::ssize(arrivals) >= member.seats;
  }
  if (waiting != nullptr && left != nullptr) {
    return owner_.Abort(fmt::format("{} waits at a barrier for {}, which has finalized without it",
                                    waiting->Name(), left->Name()));
  }
  if (!complete) return;
  for (auto& [connection, member] : members_) {
    if (!InGroup(member.role, group) || member.state == State::kDead) continue;
    std::deque<int>& arrivals = member.arrivals[group];
    for (int seat = 0; seat < member.seats; ++seat, arrivals.pop_front()) {
      links_.Send(connection, {{.kind = Kind::kDone, .timestamp = arrivals.front()}});
    }
  }
}

void Scheduler::CheckBarriers() {
  for (int group = 1; group <= kEveryNode; ++group) CheckBarrier(group);
}

void Scheduler::Decide(int app) {
  std::optional<std::string>& verdict = verdicts_[app];
  if (verdict || !started_) return;
  std::optional<std::string> rule;
  bool undeclared = false;
  bool handlers = false;
  for (const auto& [connection, member] : members_) {
    if (member.role != Role::kServer || member.state == State::kDead) continue;
    const auto declared = member.rules.find(app);
    if (declared == member.rules.end()) {
      (member.finalizing ? handlers : undeclared) = true;
    } else if (declared->second.empty()) {
      handlers = true;
    } else if (rule.value_or(declared->second) != declared->second) {
      return owner_.Abort(fmt::format("the servers give app {} different updaters", app));
    } else {
      rule = declared->second;
    }
  }
  if (undeclared && !handlers) return;
  verdict = handlers ? "" : rule.value_or("");
  if (!verdict->empty() && manager_.empty()) {
    const std::string text = owner_.StartCluster();
    manager_ = text.substr(text.find('\n') + 1);
    Tell(ps::kServerGroup, WithText({.kind = Kind::kHostServer}, text));
  }
  Tell(kEveryNode, WithText({.kind = Kind::kVerdict, .app = app},
                            verdict->empty() ? "" : manager_ + "\n" + *verdict));
}

void Scheduler::DecideAll() {
  for (const auto& [app, verdict] : verdicts_) Decide(app);
}

void Scheduler::OnLost(ConnectionId connection, const Status& reason) {
  if (!members_.contains(connection)) return;
  OnDeath(connection, absl::IsDeadlineExceeded(reason)
                          ? "is lost: " + MessageOf(reason)
                          : "has died, or has exited without Finalize");
}

void Scheduler::OnDeath(ConnectionId connection, const std::string& cause) {
  Member& member = members_.at(connection);
  if (member.state != State::kLive) return;
  member.state = State::kDead;
  const std::string news = fmt::format("{} {}", member.Name(), cause);
  if (member.role != Role::kServer || !started_) return owner_.Abort(news);
  if (const auto why = WhyNeeded(member)) return owner_.Abort(fmt::format("{}; {}", news, *why));
  Notice(news + "; the job goes on with the other servers' replicas");
  links_.Close(connection);
  Tell(kEveryNode, {{.kind = Kind::kGone, .node = member.node, .head = 1}});
  CheckBarriers();
  DecideAll();
}

std::optional<std::string> Scheduler::WhyNeeded(const Member& server) const {
  const auto unreplicated = [&](const auto& rule) { return verdicts_.at(rule.first) == ""; };
  if (server.has_own_handler || std::ranges::any_of(server.rules, unreplicated)) {
    return "the state of its handler has no replica";
  }
  if (manager_.empty()) return "the job has no replicated table to go on with";
  const auto serves = [](const auto& each) {
    return each.second.role == Role::kServer && each.second.state == State::kLive;
  };
  if (std::ranges::count_if(members_, serves) >= CopiesMin(size_)) return std::nullopt;
  return "too few servers are left to hold the job's tables";
}

void Scheduler::Judge(const Suspicion& suspicion) {
  for (const auto& [connection, member] : members_) {
    if (member.node != suspicion.node) continue;
    if (member.state == State::kLeft) {
      links_.Send(suspicion.reporter, {{.kind = Kind::kGone, .node = member.node}});
    } else if (const Member& reporter = members_.at(suspicion.reporter);
               reporter.state == State::kLive) {
      OnDeath(connection,
              fmt::format("cannot be reached by {}: {}", reporter.Name(), suspicion.reason));
    }
  }
}

void Scheduler::OnTick(Duration elapsed) {
  now_ += elapsed;
  for (; !suspicions_.empty() && suspicions_.front().judged_at <= now_; suspicions_.pop_front()) {
    Judge(suspicions_.front());
  }
  if (started_ || now_ - reminded_at_ < kReminderInterval) return;
  reminded_at_ = now_;
  Notice(fmt::format("the job still waits: {} of {} servers and {} of {} workers have started",
                     Seats(Role::kServer), size_.servers, Seats(Role::kWorker), size_.workers));
}

void Scheduler::OnCluster(bool whole) {
  std::string gone;
  bool in_use = false;
  for (const auto& [connection, member] : members_) {
    in_use = in_use || (member.role == Role::kWorker && !member.finalizing);
    if (member.role != Role::kServer || member.state == State::kLive) continue;
    gone += (gone.empty() ? "" : " and ") + member.Name();
  }
  broken_looks_ = whole || !in_use || gone.empty() ? 0 : broken_looks_ + 1;
  if (broken_looks_ == kBrokenLooksMax) {
    owner_.Abort(fmt::format("the job's tables are incomplete without {}", gone));
  }
}

bool Scheduler::alone() const {
  return std::ranges::all_of(members_, [](const auto& each) {
    return each.first == kSelf || each.second.state != State::kLive;
  });
}

}  // namespace cr::pslite
