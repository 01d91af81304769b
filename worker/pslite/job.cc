#include "worker/pslite/job.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <sstream>

#include "core/base/buffer_pool.h"
#include "core/base/limits.h"
#include "core/base/log.h"
#include "transport/stream/address.h"
#include "worker/api/driver.h"
#include "worker/pslite/notice.h"

namespace cr::pslite {
namespace {

namespace fs = std::filesystem;

constexpr Duration kRedialDelay = std::chrono::milliseconds(20);
// How long a process stays to pass on why the job has failed.
constexpr Duration kAbortLinger = std::chrono::seconds(2);

template <typename T>
T OrThrow(Result<T> result) {
  if (!result.ok()) throw dmlc::Error(MessageOf(result.status()));
  return *std::move(result);
}

bool ForScheduler(Kind kind) { return kind >= Kind::kJoin && kind <= Kind::kFinalizing; }

}  // namespace

Job::Job(Host& host, Inbox& inbox)
    : host_(host),
      inbox_(inbox),
      launch_(host.ReadLaunch()),
      site_(host.Locate()),
      key_ranges_(launch_.size.KeyRanges()),
      loop_(OrThrow(transport::Loop::Create(site_.transport))),
      listener_(OrThrow(transport::Listener::Create(site_.listen, {loop_.get()}))),
      links_(*loop_, *this) {
  // The scheduler says what matters about a server's death, and the job's end is no failure.
  SetDefaultLogLevel(LogLevel::kError);
  const std::uint16_t port = OrThrow(transport::ParseAddress(listener_->address())).port;
  endpoint_ = {transport::HostPort{site_.host, port}.ToString(), 0, listener_->verbs()};
  if (launch_.role == Role::kScheduler) {
    scheduler_.emplace(links_, static_cast<Scheduler::Owner&>(*this), launch_.size,
                       site_.silence_max);
    to_scheduler_ = kSelf;
  } else {
    DialScheduler();
  }
  loop_->Attach(&links_);
  thread_ = worker::StartThread("chainring-ps", [this] { Run(); });
}

int Job::TakeSeat() {
  loop_->Post([this] {
    ++seats_;
    SendJoin();
  });
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return node_ != 0; });
  return node_;
}

int Job::ProcessOf(int node) {
  const std::lock_guard lock(mutex_);
  return roster_.at(node).process;
}

std::vector<int> Job::DeadNodes() {
  const std::lock_guard lock(mutex_);
  std::vector<int> dead;
  for (const auto& [node, died] : gone_) {
    if (died) dead.push_back(node);
  }
  return dead;
}

void Job::Request(int process, Message message) {
  loop_->Post([this, process, message = std::move(message)]() mutable {
    if (const auto gone = gone_.find(process); gone != gone_.end()) {
      return inbox_.OnGone(process, gone->second);
    }
    const auto [route, fresh] = outgoing_.try_emplace(process);
    if (fresh) {
      route->second = links_.Connect(roster_.at(process).endpoint);
      peers_[route->second] = process;
      links_.Send(route->second, {{.kind = Kind::kHello, .node = node_, .priority = kFirst}});
    }
    links_.Send(route->second, std::move(message));
  });
}

void Job::Respond(int process, Message message) {
  loop_->Post([this, process, message = std::move(message)]() mutable {
    const auto route = incoming_.find(process);
    if (route != incoming_.end()) links_.Send(route->second, std::move(message));
  });
}

void Job::TellScheduler(Message message) {
  loop_->Post([this, message = std::move(message)] { SendToScheduler(message); });
}

void Job::SendToScheduler(Message message) {
  if (to_scheduler_) links_.Send(*to_scheduler_, std::move(message));
}

std::string Job::VerdictOn(int app) {
  std::unique_lock lock(mutex_);
  const auto known = [&] { return verdicts_.contains(app); };
  if (!known()) TellScheduler({{.kind = Kind::kAsk, .app = app}});
  while (!changed_.wait_for(lock, kReminderInterval, known)) {
    Notice(fmt::format("{} still waits for every server to give app {} a KVServer with a handle",
                       NameOf(node_), app));
  }
  return verdicts_.at(app);
}

void Job::Exchange(Header header, std::function<std::set<ConnectionId>()> choose) {
  header.timestamp = ++last_timestamp_;
  loop_->Post([this, header, choose = std::move(choose)] {
    for (const ConnectionId connection : exchanges_[header.timestamp] = choose()) {
      links_.Send(connection, {header});
    }
  });
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return answered_.erase(header.timestamp) != 0; });
}

void Job::OnDone(int timestamp, ConnectionId connection) {
  const auto exchange = exchanges_.find(timestamp);
  if (exchange == exchanges_.end()) return;
  exchange->second.erase(connection);
  if (!exchange->second.empty()) return;
  exchanges_.erase(exchange);
  const std::lock_guard lock(mutex_);
  answered_.insert(timestamp);
  changed_.notify_all();
}

void Job::Barrier(int group) {
  Exchange({.kind = Kind::kBarrier, .head = group},
           [this] { return std::set{outgoing_.at(ps::kScheduler)}; });
}

void Job::Flush() {
  Exchange({.kind = Kind::kFlush, .priority = kLast}, [this] {
    std::set<ConnectionId> connections;
    for (const auto& [node, connection] : outgoing_) connections.insert(connection);
    return connections;
  });
}

void Job::Leave() {
  loop_->Post([this] { leaving_ = true; });
  thread_.join();
}

void Job::Fail(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (failure_.empty()) failure_ = fmt::format("in {}: {}", NameOf(node_), reason);
  loop_->Post([this, text = failure_] { Abort(text); });
  if (stopped_) Exit(failure_);
}

void Job::Run() {
  while (!Finished()) {
    try {
      loop_->RunOnce(links_.wants_turn() ? Duration{} : kTickInterval);
    } catch (const std::exception& error) {
      Abort(fmt::format("in {}: {}", node_ != 0 ? NameOf(node_) : NameOf(launch_.role),
                        error.what()));
    }
  }
  Stop();
}

bool Job::Finished() {
  if (exit_at_) {
    if (now_ >= *exit_at_ || (scheduler_ && scheduler_->alone())) Exit();
    return false;
  }
  if (!leaving_ || (scheduler_ && !scheduler_->alone())) return false;
  if (!said_bye_at_) {
    said_bye_at_ = now_;
    links_.SendToAll({{.kind = Kind::kBye, .priority = kLast}});
  }
  return links_.flushed() || now_ - *said_bye_at_ > site_.silence_max;
}

void Job::Stop() {
  links_.CloseAll();
  listener_.reset();
  service_.reset();
  ClearFolder(DeadNodes());
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  if (!failure_.empty()) Exit(failure_);
}

// The program's threads are running, so its destructors and exit handlers must not.
void Job::Exit(const std::string& untold) {
  if (!untold.empty()) Notice("the job has failed: " + untold);
  SetDefaultLogLevel(LogLevel::kOff);
  // The scheduler goes last. A server is not stopped, since it would write out all its rows.
  if (scheduler_) service_.reset();
  ClearFolder(scheduler_ ? launch_.size.Nodes(ps::kServerGroup) : std::vector<int>());
  std::fflush(stdout);
  _exit(EXIT_FAILURE);
}

void Job::Abort(const std::string& reason) {
  if (exit_at_) return;
  exit_at_ = now_ + kAbortLinger;
  Notice("the job has failed: " + reason);
  const Message message = WithText({.kind = Kind::kAbort, .priority = kFirst}, reason);
  if (scheduler_) {
    links_.SendToAll(message);
  } else {
    SendToScheduler(message);
  }
}

void Job::DialScheduler() {
  to_scheduler_ = links_.Connect({launch_.scheduler});
  links_.Watch(*to_scheduler_, site_.silence_max);
  for (int seat = 0; seat < seats_; ++seat) SendJoin();
}

void Job::SendJoin() {
  SendToScheduler(WithText({.kind = Kind::kJoin, .head = static_cast<int>(launch_.role)},
                           JoinText(launch_.size, endpoint_)));
}

void Job::OnMessage(ConnectionId connection, Message message) {
  const Header header = message.header;
  const bool from_scheduler = connection == to_scheduler_;
  // Before the roster, a kBye is from the scheduler of the last job at this address.
  heard_scheduler_ = heard_scheduler_ || (from_scheduler && header.kind != Kind::kBye);
  if (header.kind == Kind::kAbort && (from_scheduler || scheduler_)) {
    Abort(std::string(message.text()));
    if (!scheduler_) Exit();
  }
  if (scheduler_ && (header.kind == Kind::kBye || (ForScheduler(header.kind) && !exit_at_))) {
    scheduler_->OnMessage(connection, message);
  }
  if (exit_at_) return;
  if (from_scheduler) OnFromScheduler(message);

  if (header.kind == Kind::kHello && launch_.size.Has(header.node)) {
    peers_[connection] = header.node;
    incoming_[header.node] = connection;
  } else if (header.kind == Kind::kFlush) {
    links_.Send(connection, {{.kind = Kind::kDone, .timestamp = header.timestamp}});
  } else if (header.kind == Kind::kDone) {
    OnDone(header.timestamp, connection);
  }

  const auto peer = peers_.find(connection);
  if (peer == peers_.end()) return;
  const int sender = peer->second;
  if (header.kind == Kind::kBye) {
    // On any other connection, it could have passed that node's last responses.
    const auto route = outgoing_.find(sender);
    if (route != outgoing_.end() && route->second == connection) MarkGone(sender, false);
  } else if (header.kind >= Kind::kRequest && header.kind <= Kind::kPairsResponse) {
    if (node_ != 0) return inbox_.OnMessage(sender, std::move(message));
    early_.emplace_back(sender, std::move(message));
  }
}

void Job::OnFromScheduler(const Message& message) {
  const Header& header = message.header;
  if (header.kind == Kind::kRoster) return OnRoster(message);
  if (header.kind == Kind::kGone) return MarkGone(header.node, header.head == 1);
  if (header.kind == Kind::kVerdict) {
    const std::lock_guard lock(mutex_);
    verdicts_[header.app] = message.text();
    changed_.notify_all();
  } else if (header.kind == Kind::kHostServer) {
    std::istringstream text{std::string(message.text())};
    std::uint64_t job = 0;
    std::string manager;
    text >> job >> manager;
    service_ = host_.StartServer(MakeFolder(job, node_), manager);
  }
}

void Job::OnRoster(const Message& message) {
  std::map<int, Seat> roster;
  std::istringstream text{std::string(message.text())};
  int node = 0;
  for (Seat seat; text >> node >> seat.process >> seat.endpoint.address >> seat.endpoint.verbs;) {
    if (launch_.size.Has(node) && launch_.size.Has(seat.process)) roster[node] = seat;
  }
  if (node_ != 0 || roster.size() != launch_.size.Nodes(kEveryNode).size() ||
      !roster.contains(message.header.node)) {
    return Abort("the scheduler's list of nodes is malformed");
  }
  {
    const std::lock_guard lock(mutex_);
    roster_ = std::move(roster);
    node_ = message.header.node;
    changed_.notify_all();
  }
  outgoing_ = {{node_, kSelf}, {ps::kScheduler, *to_scheduler_}};
  incoming_[node_] = kSelf;
  peers_[kSelf] = node_;
  peers_[*to_scheduler_] = ps::kScheduler;
  SendToScheduler({{.kind = Kind::kHello, .node = node_, .priority = kFirst}});
  for (auto& [sender, early] : std::exchange(early_, {}))
    inbox_.OnMessage(sender, std::move(early));
}

void Job::MarkGone(int node, bool died) {
  if (node == node_ || node == ps::kScheduler) return;
  {
    const std::lock_guard lock(mutex_);
    if (!gone_.emplace(node, died).second) return;
  }
  if (const auto route = outgoing_.extract(node)) {
    links_.Close(route.mapped());
    for (auto exchange = exchanges_.begin(); exchange != exchanges_.end();) {
      OnDone((exchange++)->first, route.mapped());
    }
  }
  inbox_.OnGone(node, died);
}

void Job::OnLost(ConnectionId connection, const Status& reason) {
  if (said_bye_at_) return;
  if (scheduler_ && exit_at_) return scheduler_->Forget(connection);
  if (scheduler_) scheduler_->OnLost(connection, reason);
  if (connection == to_scheduler_) {
    to_scheduler_.reset();
    dial_at_ = now_ + kRedialDelay;
    if (!heard_scheduler_ && absl::IsUnavailable(reason)) return;
    Abort(fmt::format("the scheduler at {} {}: {}", launch_.scheduler,
                      heard_scheduler_ ? "is lost" : "cannot be joined", MessageOf(reason)));
    Exit();
  }
  // Only the scheduler judges a node, so that all come to one verdict.
  for (const auto& [node, route] : outgoing_) {
    if (route != connection) continue;
    SendToScheduler(WithText({.kind = Kind::kLost, .node = node}, MessageOf(reason)));
  }
}

void Job::OnTick(Duration elapsed) {
  now_ += elapsed;
  TrimPool();
  if (exit_at_) return;
  if (scheduler_) scheduler_->OnTick(elapsed);
  inbox_.OnTick(elapsed);
  if (to_scheduler_ || now_ < dial_at_) return;
  if (now_ - reminded_at_ >= kReminderInterval) {
    reminded_at_ = now_;
    Notice(fmt::format("a {} still waits for its scheduler at {}", NameOf(launch_.role),
                       launch_.scheduler));
  }
  DialScheduler();
}

// The processes of one machine share a folder, so that the survivors can clear a dead one's part.
std::string Job::MakeFolder(std::uint64_t job, int node) {
  const fs::path folder = fs::temp_directory_path() / fmt::format("chainring-ps-{:016x}", job);
  struct stat found {};
  if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    throw Mistake("cannot make {}: {}; set TMPDIR", folder.string(), transport::ErrorText(errno));
  }
  if (lstat(folder.c_str(), &found) != 0 || !S_ISDIR(found.st_mode) || found.st_uid != geteuid()) {
    throw Mistake("{} is not this user's folder; set TMPDIR", folder.string());
  }
  folder_ = folder;
  return folder / std::to_string(node);
}

void Job::ClearFolder(const std::vector<int>& dead) {
  if (folder_.empty()) return;
  std::error_code ignored;
  const fs::path own = folder_ / std::to_string(node_);
  // Of the processes that try, one takes each part over.
  for (const int node : dead) {
    fs::rename(folder_ / std::to_string(node), own / std::to_string(node), ignored);
  }
  fs::remove_all(own, ignored);
  fs::remove(folder_, ignored);  // This succeeds for the machine's last process.
}

std::string Job::StartCluster() {
  std::random_device entropy;
  const std::uint64_t job = std::uniform_int_distribution<std::uint64_t>()(entropy);
  service_ = host_.StartManager(MakeFolder(job, ps::kScheduler), [this](bool whole) {
    loop_->Post([this, whole] {
      if (!exit_at_) scheduler_->OnCluster(whole);
    });
  });
  return fmt::format("{}\n{}", job, service_->address());
}

}  // namespace cr::pslite
