#include "cli/launch.h"

#include <algorithm>
#include <filesystem>
#include <future>
#include <thread>

#include <chainring/chainring.h>

#include "cli/access.h"
#include "cli/daemons.h"
#include "cli/dmlc.h"
#include "cli/errors.h"
#include "cli/launch_folder.h"
#include "cli/subprocess.h"
#include "cli/terminal.h"
#include "cli/values.h"
#include "core/log.h"
#include "worker/admin.h"

// The processes of a job learn of each other through two groups. The scheduler and the workers'
// launchers join one, which each launcher leaves when its command ends or it dies. The scheduler
// then opens the other, and the servers join that to show that they have seen it.
namespace cr::cli {
namespace {

using chainring::Seconds;
using Clock = std::chrono::steady_clock;

constexpr auto kPollInterval = std::chrono::milliseconds(100);
constexpr Seconds kFarewellTimeout{5};
constexpr Seconds kCloseTimeout{0.5};
// By which a command asks ps-lite's local launcher to run it again.
constexpr int kExitRunAgain = 254;

// With the manager's run in it, since a folder that is used again may still list the last job's.
std::string GroupName(const ClusterMap& map, std::string_view purpose) {
  return fmt::format("launch-{}-{:x}", purpose,
                     map.root.runs.empty() ? 0 : map.root.runs.back().id);
}

const GroupInfo* FindGroup(const ClusterMap& map, const std::string& name) {
  for (const auto& [id, group] : map.groups) {
    if (group.name == name) return &group;
  }
  return nullptr;
}

// One process's client of the job's manager, whose waits end early if a signal comes or if
// `check` throws.
class Member {
 public:
  Member(
      const LaunchFlags& flags, const AccessFlags& access, const DmlcJob& job,
      std::function<void()> check = [] {})
      : flags_(flags), job_(job), check_(std::move(check)) {
    chainring::ConnectOptions options = ClientOptions(access);
    options.timeout = flags.timeout;
    // Connect cannot be interrupted, so it is tried only once the port is open.
    while (!job.SchedulerListens()) {
      if (TimeLeft() <= Seconds(0)) {
        throw Failure("the scheduler has not started at {} within {:g} s", job.scheduler.ToString(),
                      flags.start_timeout.count());
      }
      Pause();
    }
    client_.emplace(chainring::Connect(job.scheduler.ToString(), options));
  }
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  ~Member() { Close(); }

  Seconds TimeLeft() const { return flags_.start_timeout - (Clock::now() - start_); }

  void Pause() const {
    Check();
    std::this_thread::sleep_for(kPollInterval);
    Check();
  }

  worker::ClusterReport Report() {
    return Await([&] { return worker::GetReport(*client_, flags_.timeout); });
  }

  // Returns this process's rank once the scheduler, whose rank is the last, and all workers are in.
  std::uint32_t JoinWorkers() {
    chainring::JoinOptions options{.size = job_.workers + 1,
                                   .timeout = std::max(TimeLeft(), kCloseTimeout)};
    if (job_.role == DmlcJob::Role::kScheduler) options.rank = job_.workers;
    const std::string name = GroupName(Report().map, "workers");
    try {
      return groups_.emplace_back(Await([&] { return client_->Join(name, options); })).Rank();
    } catch (const chainring::Timeout&) {
      throw Failure("not all of the job's {} and {} have started within {:g} s",
                    Counted(job_.servers, "server"), Counted(job_.workers, "worker"),
                    flags_.start_timeout.count());
    }
  }

  // Nothing is lost if it fails: a server that misses it gives up on the scheduler later.
  void JoinFarewell(const std::string& name, std::uint32_t size) {
    SetDefaultLogLevel(LogLevel::kError);
    try {
      groups_.push_back(client_->Join(name, {.size = size, .timeout = kFarewellTimeout}));
    } catch (const chainring::Error& error) {
      Log(LogLevel::kDebug, "while ending the job: {}", error.what());
    }
  }

 private:
  void Check() const {
    if (StopRequested()) throw CommandFailed(128 + LastStopSignal());
    check_();
  }

  template <typename Call>
  auto Await(Call call) -> decltype(call()) {
    auto result = std::async(std::launch::async, call);
    try {
      while (result.wait_for(kPollInterval) != std::future_status::ready) Check();
    } catch (...) {
      Close();  // Which ends the call.
      throw;
    }
    return result.get();
  }

  void Close() {
    try {
      if (client_) client_->Close(kCloseTimeout);
    } catch (const chainring::Error& error) {
      Log(LogLevel::kDebug, "while closing: {}", error.what());
    }
  }

  const LaunchFlags& flags_;
  const DmlcJob& job_;
  std::function<void()> check_;
  Clock::time_point start_ = Clock::now();
  std::optional<chainring::Client> client_;
  std::vector<chainring::Worker> groups_;
};

template <typename Process>
void ThrowIfEnded(const Daemon<Process>& daemon) {
  if (daemon.EndsWithin({})) throw Failure("{}", MessageOf(daemon.Wait()));
}

template <typename Process>
void Stop(const Daemon<Process>& daemon) {
  daemon->Stop();
  if (!daemon.Wait().ok()) throw Failure("{}", MessageOf(daemon.Wait()));
}

void BeScheduler(const LaunchFlags& flags, ManagerFlags manager_flags, const DmlcJob& job) {
  const LaunchFolder folder(flags.dir, LaunchFolder::For::kManager);
  manager_flags.dir = folder.path();
  manager_flags.listen = job.ListenAddress(job.scheduler);
  manager_flags.config.initial_servers = job.servers;
  membership::SettingsFlags& settings = manager_flags.config.settings;
  settings.replicas = std::min(settings.replicas.value_or(Settings().replicas), job.servers);
  if (settings.min_copies) settings.min_copies = std::min(*settings.min_copies, job.servers);
  const ManagerDaemon manager = StartManager(manager_flags);

  Member member(flags, manager_flags.access, job, [&] { ThrowIfEnded(manager); });
  worker::ClusterReport seen;
  const auto heard = [&] {
    return static_cast<std::uint32_t>(std::ranges::count_if(
        seen.report.servers, [](const auto& server) { return server.second.heard; }));
  };
  for (; seen = member.Report(), !seen.report.healthy || heard() < job.servers; member.Pause()) {
    if (member.TimeLeft() > Seconds(0)) continue;
    throw Failure("{} of {} have started within {:g} s{}", heard(), Counted(job.servers, "server"),
                  flags.start_timeout.count(),
                  seen.report.problems.empty() ? "" : "; " + seen.report.problems.front());
  }
  member.JoinWorkers();
  const auto working = [&] {
    const GroupInfo* group = FindGroup(seen.map, GroupName(seen.map, "workers"));
    return group != nullptr && std::ranges::any_of(group->workers, [&](const WorkerInfo& worker) {
             return worker.rank != job.workers;
           });
  };
  while (seen = member.Report(), working()) member.Pause();
  member.JoinFarewell(GroupName(seen.map, "over"), heard() + 1);
  Stop(manager);
}

void BeServer(const LaunchFlags& flags, ServerFlags server_flags, const DmlcJob& job) {
  const LaunchFolder folder(flags.dir, LaunchFolder::For::kServer);
  // Now if it can be, so that a mistake shows at once. A route takes the scheduler's name, which
  // may be known only once that runs.
  const std::optional<std::string> host = DmlcJob::NamedHost();
  std::optional<ServerDaemon> server;
  Member member(flags, server_flags.access, job, [&] {
    if (server) ThrowIfEnded(*server);
  });
  const transport::HostPort own{host ? *host : job.HostTowardsScheduler(), 0};
  server_flags.dir = folder.path();
  server_flags.managers = {job.scheduler.ToString()};
  server_flags.listen = job.ListenAddress(own);
  server_flags.advertise = own.ToString();
  server.emplace(StartServer(server_flags));
  for (;; member.Pause()) {
    ClusterMap map;
    try {
      map = member.Report().map;
    } catch (const chainring::Timeout&) {
      throw Failure("the scheduler at {} has been silent for {:g} s, so the job is over",
                    job.scheduler.ToString(), flags.timeout.count());
    }
    if (const GroupInfo* over = FindGroup(map, GroupName(map, "over"))) {
      member.JoinFarewell(over->name, over->size);
      // So that the manager goes first, and does not take this stop for a failure.
      for (int i = 0; i < 10 && job.SchedulerListens(); ++i) member.Pause();
      return Stop(*server);
    }
  }
}

void BeWorker(const LaunchFlags& flags, const AccessFlags& access, const DmlcJob& job) {
  if (flags.command.empty()) throw BadUsage("a worker needs a command: launch -- COMMAND...");
  Member member(flags, access, job);
  std::vector<std::string> variables{"CHAINRING_MANAGER=" + job.scheduler.ToString(),
                                     fmt::format("CHAINRING_GROUP_SIZE={}", job.workers),
                                     fmt::format("CHAINRING_RANK={}", member.JoinWorkers())};
  const auto add_file = [&](const std::string& name, const std::string& path) {
    variables.push_back(name + "=" +
                        (path.empty() ? "" : std::filesystem::absolute(path).string()));
  };
  add_file("CHAINRING_SECRET_FILE", access.secret_file);
  add_file("CHAINRING_TLS_CA", access.tls_ca);
  int status = RunSubprocess(flags.command, variables);

  // Left to the launcher, the job might be over before this worker was back.
  if (const std::string first = Variable("DMLC_NUM_ATTEMPT"); !first.empty()) {
    variables.emplace_back();
    for (std::uint64_t again = 1; status == kExitRunAgain && !StopRequested(); ++again) {
      variables.back() = fmt::format("DMLC_NUM_ATTEMPT={}", ParseWhole(first) + again);
      status = RunSubprocess(flags.command, variables);
    }
  }
  if (status != 0) throw CommandFailed(status);
}

}  // namespace

void RunLaunch(const LaunchFlags& flags, const ManagerFlags& manager, const ServerFlags& server) {
  const DmlcJob job = DmlcJob::FromEnvironment();
  // In every role, or the others would wait long for a scheduler that has refused to start.
  if (transport::Resolve(job.scheduler).ok()) {
    RefuseOpenDoor(manager.access, job.ListenAddress(job.scheduler));
  }
  RequireAuthorities(manager.access);
  CatchStopSignals(SecondSignal::kRecorded);
  switch (job.role) {
    case DmlcJob::Role::kScheduler:
      return BeScheduler(flags, manager, job);
    case DmlcJob::Role::kServer:
      return BeServer(flags, server, job);
    case DmlcJob::Role::kWorker:
      return BeWorker(flags, manager.access, job);
  }
}

}  // namespace cr::cli
