#include "cli/commands/launch.h"

#include <absl/strings/str_join.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <future>
#include <mutex>
#include <random>
#include <thread>

#include <chainring/chainring.h>

#include "cli/args/values.h"
#include "cli/cluster/access.h"
#include "cli/cluster/daemons.h"
#include "cli/cluster/dmlc.h"
#include "cli/cluster/launch_folder.h"
#include "cli/cluster/subprocess.h"
#include "cli/cluster/supervised_server.h"
#include "cli/output/errors.h"
#include "cli/output/terminal.h"
#include "core/base/log.h"
#include "core/map/job_positions.h"
#include "learn/text/text.h"
#include "worker/api/admin.h"
#include "worker/api/transfer.h"
#include "worker/backup/formats/file.h"

// The processes of a job learn of each other through three groups:
//
//   launch-command-*   The scheduler is its only member. Its name has a checksum of the command.
//   launch-workers-*   The scheduler and the workers' launchers join it. A launcher leaves when
//                      its command ends, or when it dies.
//   launch-over-*      The scheduler opens it at the end, and the servers join to show that they
//                      have seen it.
namespace cr::cli {
namespace {

using chainring::Seconds;
using Clock = std::chrono::steady_clock;

constexpr auto kWorkerPollInterval = std::chrono::milliseconds(100);
constexpr Seconds kFarewellTimeout{5};
constexpr Seconds kLauncherCloseTimeout{0.5};
// How long the manager may take to miss a server that a new one replaces.
constexpr Seconds kVacancyTimeout{2};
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

std::string CommandGroupName(const ClusterMap& map, const std::vector<std::string>& command) {
  const std::uint64_t checksum =
      backup::Checksum::Of(backup::BytesOf(absl::StrJoin(command, "\n")));
  return GroupName(map, fmt::format("command-{:x}", checksum));
}

// A second job with the same address finds the first one's scheduler, and must not join that job.
chainring::Error OfAnotherJob(const DmlcJob& job, std::string_view sign) {
  return Failure(
      "the job at {} {}; if this process is of another job, give that one its own "
      "DMLC_PS_ROOT_PORT",
      job.scheduler.ToString(), sign);
}

std::uint32_t ServersHeard(const worker::Report& report) {
  return static_cast<std::uint32_t>(std::ranges::count_if(
      report.servers, [](const auto& server) { return server.second.heard; }));
}

std::vector<std::string> TableNames(const ClusterMap& map) {
  std::vector<std::string> names;
  for (const auto& [id, table] : map.tables) {
    if (table.spec.staged() || IsPositionsTable(table.spec.name)) continue;
    names.push_back(table.spec.name);
  }
  return names;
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
    std::this_thread::sleep_for(kWorkerPollInterval);
    Check();
  }

  worker::ClusterReport Report() {
    return Await([&] { return worker::GetReport(*client_, flags_.timeout); });
  }

  ClusterMap LastMap() const { return worker::LastMap(*client_); }

  // Returns this process's rank once the scheduler, whose rank is the last, and all workers are in.
  std::uint32_t JoinWorkers() {
    chainring::JoinOptions options{.size = job_.workers + 1,
                                   .timeout = std::max(TimeLeft(), kLauncherCloseTimeout)};
    if (flags_.ranked) options.rank = flags_.ranked->rank;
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

  void PublishCommand() {
    const std::string name = CommandGroupName(Report().map, flags_.command);
    groups_.push_back(Await([&] { return client_->Join(name); }));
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
      while (result.wait_for(kWorkerPollInterval) != std::future_status::ready) Check();
    } catch (...) {
      Close();  // Which ends the call.
      throw;
    }
    return result.get();
  }

  void Close() {
    try {
      if (client_) client_->Close(kLauncherCloseTimeout);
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

// Returns the name of a new job folder, with a manager's store in it. The name has the cluster's
// id, since that is all that a server can learn before the cluster has formed. Only a manager makes
// such an id, so one runs for a moment where nobody looks for it.
std::string CreateJobFolder(ManagerFlags flags) {
  const std::string draft = fmt::format(".chainring-job-{:08x}", std::random_device()());
  LaunchFolder folder = LaunchFolder::ForManager(draft);
  folder.RemoveAtEnd(true);
  flags.dir = folder.path();
  flags.listen = "127.0.0.1:0";
  // The certificate need not be valid for this address.
  flags.access.tls_cert = flags.access.tls_key = flags.access.tls_ca = "";
  const ManagerDaemon manager = StartManager(flags);
  const std::string name = JobFolderName(
      worker::CurrentMap(chainring::Connect(manager->address(), ClientOptions(flags.access)))
          .cluster);
  Stop(manager);
  backup::Rename(draft, name);
  return name;
}

void BeScheduler(const LaunchFlags& flags, ManagerFlags manager_flags, const DmlcJob& job) {
  manager_flags.listen = job.ListenAddress(job.scheduler);
  manager_flags.config.initial_servers = job.servers;
  membership::SettingsFlags& settings = manager_flags.config.settings;
  settings.replicas = std::min(settings.replicas.value_or(Settings().replicas), job.servers);
  if (settings.min_copies) settings.min_copies = std::min(*settings.min_copies, job.servers);
  const std::string job_folder = flags.dir.empty() ? CreateJobFolder(manager_flags) : flags.dir;
  LaunchFolder folder = LaunchFolder::ForManager(job_folder);
  // A folder of our own choice goes only where it is certain to hold no table.
  folder.RemoveAtEnd(flags.dir.empty());
  manager_flags.dir = folder.path();
  const ManagerDaemon manager = StartManager(manager_flags);

  Member member(flags, manager_flags.access, job, [&] { ThrowIfEnded(manager); });
  worker::ClusterReport seen;
  const auto heard = [&] { return ServersHeard(seen.report); };
  const auto note_tables = [&](const ClusterMap& map) {
    const std::vector<std::string> tables = TableNames(map);
    if (!map.servers.empty() || !tables.empty()) folder.RemoveAtEnd(false);
    folder.SayAtEnd(tables.empty() ? ""
                                   : fmt::format("The job's tables ({}) are kept in {}; {}",
                                                 learn::Listed(tables), job_folder,
                                                 HowToOpen(job_folder, job.servers)));
  };
  const auto look = [&] {
    seen = member.Report();
    note_tables(seen.map);
  };
  for (; look(), !seen.report.healthy || heard() < job.servers; member.Pause()) {
    if (member.TimeLeft() > Seconds(0)) continue;
    throw Failure("{} of {} have started within {:g} s{}", heard(), Counted(job.servers, "server"),
                  flags.start_timeout.count(),
                  seen.report.problems.empty() ? "" : "; " + seen.report.problems.front());
  }
  const MapVersion rollback = seen.map.root.rollback.version;
  member.PublishCommand();
  member.JoinWorkers();
  const auto working = [&] {
    const GroupInfo* group = FindGroup(seen.map, GroupName(seen.map, "workers"));
    return group != nullptr && std::ranges::any_of(group->workers, [&](const WorkerInfo& worker) {
             return worker.rank != job.workers;
           });
  };
  try {
    while (look(), working()) member.Pause();
  } catch (const std::exception&) {
    note_tables(member.LastMap());  // The job may have made a table since the last look.
    throw;
  }
  // A launcher whose server is down at this moment must see the end too.
  member.JoinFarewell(GroupName(seen.map, "over"), job.servers + 1);
  Stop(manager);
  folder.RemoveAtEnd(flags.dir.empty() && seen.map.tables.empty());
  // A rollback ends every session, which looks as if all workers had left.
  if (seen.map.root.rollback.version != rollback) {
    throw Failure("the job did not finish: the cluster lost updates in a rollback");
  }
}

void RefuseSurplusServer(Member& member, const DmlcJob& job) {
  const Clock::time_point start = Clock::now();
  for (; ServersHeard(member.Report().report) >= job.servers; member.Pause()) {
    if (Clock::now() - start < kVacancyTimeout) continue;
    throw OfAnotherJob(job, "already has its " + Counted(job.servers, "server"));
  }
}

void BeServer(const LaunchFlags& flags, ServerFlags server_flags, const DmlcJob& job) {
  // Now if it can be, so that a mistake shows at once. A route takes the scheduler's name, which
  // may be known only once that runs.
  const std::optional<std::string> host = DmlcJob::NamedHost();
  std::function<void()> supervise = [] {};
  Member member(flags, server_flags.access, job, [&] { supervise(); });
  RefuseSurplusServer(member, job);
  LaunchFolder folder = LaunchFolder::ForServer(
      flags.dir.empty() ? JobFolderName(member.Report().map.cluster) : flags.dir);
  const transport::HostPort own{host ? *host : job.HostTowardsScheduler(), 0};
  server_flags.dir = folder.path();
  server_flags.managers = {job.scheduler.ToString()};
  server_flags.listen = job.ListenAddress(own);
  server_flags.advertise = own.ToString();
  // The server has a process of its own, since many launchers end the job if this one dies.
  SupervisedServer server(server_flags);
  bool job_started = false;
  supervise = [&] {
    if (const std::optional<int> status = server.KeepRunning(job_started))
      throw CommandFailed(*status);
  };
  for (;; member.Pause()) {
    ClusterMap map;
    try {
      map = member.Report().map;
    } catch (const chainring::Timeout&) {
      throw Failure("the scheduler at {} has been silent for {:g} s, so the job is over",
                    job.scheduler.ToString(), flags.timeout.count());
    }
    const GroupInfo* workers = FindGroup(map, GroupName(map, "workers"));
    job_started = job_started || (workers != nullptr && workers->started);
    folder.SayAtEnd(map.tables.empty() ? "" : "This server's rows are kept in " + folder.path());
    if (const GroupInfo* over = FindGroup(map, GroupName(map, "over"))) {
      supervise = [] {};
      member.JoinFarewell(over->name, over->size);
      // So that the manager goes first, and does not take this stop for a failure.
      for (int i = 0; i < 10 && job.SchedulerListens(); ++i) member.Pause();
      if (const int status = server.Stop(); status != 0) throw CommandFailed(status);
      return folder.RemoveAtEnd(flags.dir.empty() && map.tables.empty());
    }
  }
}

// Returns its rank. Once the job has started, a worker can only take the place of one that has
// left.
std::uint32_t AdmitWorker(const LaunchFlags& flags, Member& member, const DmlcJob& job) {
  const ClusterMap map = member.Report().map;
  const GroupInfo* workers = FindGroup(map, GroupName(map, "workers"));
  if (workers != nullptr && workers->started &&
      FindGroup(map, CommandGroupName(map, {})) == nullptr &&
      FindGroup(map, CommandGroupName(map, flags.command)) == nullptr) {
    throw OfAnotherJob(job, "has started, with another command");
  }
  const std::uint32_t rank = member.JoinWorkers();
  if (rank >= job.workers)
    throw OfAnotherJob(job, "already has its " + Counted(job.workers, "worker"));
  return rank;
}

void BeWorker(const LaunchFlags& flags, const AccessFlags& access, const DmlcJob& job) {
  Member member(flags, access, job);
  const std::uint32_t rank = AdmitWorker(flags, member, job);
  std::vector<std::string> variables{"CHAINRING_MANAGER=" + job.scheduler.ToString(),
                                     fmt::format("CHAINRING_GROUP_SIZE={}", job.workers),
                                     fmt::format("CHAINRING_RANK={}", rank)};
  if (flags.ranked) variables.push_back(fmt::format("DMLC_NUM_WORKER={}", job.workers));
  const auto add_file = [&](const std::string& name, const std::string& path) {
    variables.push_back(name + "=" +
                        (path.empty() ? "" : std::filesystem::absolute(path).string()));
  };
  add_file("CHAINRING_SECRET_FILE", access.secret_file);
  add_file("CHAINRING_TLS_CA", access.tls_ca);
  variables.push_back(fmt::format("CHAINRING_PLAINTEXT={}", access.plaintext ? "1" : ""));
  variables.push_back(fmt::format("CHAINRING_INSECURE={}", access.insecure ? "1" : ""));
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

// Plays each role on a thread of its own. The first to fail stops the others, as a signal would, so
// that the launcher learns of the failure and ends the ranks that are waiting for this one.
void BeRank(const LaunchFlags& flags, const ManagerFlags& manager, const ServerFlags& server,
            const RankedJob& ranked) {
  using Role = DmlcJob::Role;
  std::once_flag failed;
  std::exception_ptr failure;
  std::vector<std::jthread> roles;
  const auto play = [&](std::function<void()> role) {
    roles.emplace_back([&, role = std::move(role)] {
      try {
        role();
      } catch (const std::exception&) {
        std::call_once(failed, [&] {
          failure = std::current_exception();
          if (!StopRequested()) kill(getpid(), SIGTERM);
        });
      }
    });
  };
  if (ranked.rank == 0) play([&] { BeScheduler(flags, manager, ranked.As(Role::kScheduler)); });
  if (ranked.HasServer()) play([&] { BeServer(flags, server, ranked.As(Role::kServer)); });
  play([&] { BeWorker(flags, manager.access, ranked.As(Role::kWorker)); });
  roles.clear();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

void RunLaunch(const LaunchFlags& flags, const ManagerFlags& manager, const ServerFlags& server) {
  const DmlcJob job = flags.ranked ? flags.ranked->job : DmlcJob::FromEnvironment();
  if (job.role == DmlcJob::Role::kWorker && flags.command.empty()) {
    throw BadUsage("a worker needs a command: launch -- COMMAND...");
  }
  // In every role, or the others would wait long for a scheduler that has refused to start.
  if (transport::Resolve(job.scheduler).ok()) {
    RefuseOpenDoor(manager.access, job.ListenAddress(job.scheduler));
  }
  RequireAuthorities(manager.access);
  CatchStopSignals(SecondSignal::kRecorded);
  if (flags.ranked) return BeRank(flags, manager, server, *flags.ranked);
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
