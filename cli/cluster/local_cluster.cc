#include "cli/cluster/local_cluster.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <span>
#include <thread>
#include <tuple>

#include "cli/cluster/access.h"
#include "cli/output/errors.h"
#include "cli/output/terminal.h"
#include "core/base/log.h"
#include "core/base/log_event.h"
#include "core/base/log_settings.h"
#include "core/base/private_files.h"
#include "transport/stream/address.h"
#include "worker/api/admin.h"

namespace cr::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::uint32_t kServersDefault = 3;
constexpr auto kPollInterval = std::chrono::milliseconds(5);
constexpr auto kStopTimeout = std::chrono::seconds(60);
constexpr std::streamoff kLogTailBytes = 8192;

std::string ShellQuoted(const std::string& word) {
  const auto plain = [](unsigned char c) { return std::isalnum(c) || std::strchr("-_./:=,", c); };
  if (!word.empty() && std::all_of(word.begin(), word.end(), plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

// Between fork and exec, so it makes only system calls.
[[noreturn]] void BecomeChild(pid_t parent, int output, int log, char* const* argv) {
  // In a group of its own, Ctrl-C reaches only the parent, which stops the children in order.
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() == parent && dup2(output, STDOUT_FILENO) >= 0 && dup2(log, STDERR_FILENO) >= 0) {
    close(STDIN_FILENO);
    execv(argv[0], argv);
  }
  _exit(127);
}

// Where the manager, whose number is 0, or a server is to serve its metrics.
std::string MetricsAddress(const std::string& first, std::size_t number) {
  transport::HostPort address = OrThrow(transport::ParseAddress(first));
  if (address.port + number > UINT16_MAX) {
    throw BadUsage("--metrics {} leaves no port for server {}; choose a lower one", first, number);
  }
  if (address.port != 0) address.port += number;
  return address.ToString();
}

std::vector<std::string> LogArguments() {
  std::vector<std::string> arguments;
  if (const std::optional<LogLevel> level = ChosenLogLevel()) {
    arguments = {"--log-level", std::string(NameOf(*level))};
  }
  if (ChosenLogFormat() == LogFormat::kJson)
    arguments.insert(arguments.end(), {"--log-format", "json"});
  return arguments;
}

std::optional<std::string> StopAll(std::span<Child> children, int signals_before) {
  const auto deadline = std::chrono::steady_clock::now() + kStopTimeout;
  for (const Child& child : children) {
    child.Signal(SIGINT);
    child.Signal(SIGCONT);
  }
  std::optional<std::string> failure;
  for (Child& child : children) {
    if (!child.running()) continue;
    while (!child.Reap()) {
      if (StopSignalCount() > signals_before || std::chrono::steady_clock::now() > deadline) {
        child.Signal(SIGKILL);
      }
      std::this_thread::sleep_for(kPollInterval);
    }
    if (!child.succeeded() && !failure) failure = child.DescribeEnd();
  }
  return failure;
}

}  // namespace

Child::Child(const ClusterFolder& folder, const std::string& name,
             std::vector<std::string> arguments)
    : name_(name), log_(folder.PathOf(name + ".log")), arguments_(std::move(arguments)) {
  arguments_.insert(arguments_.begin(), fs::read_symlink("/proc/self/exe").string());
  SetFlag("--dir", fs::absolute(folder.PathOf(name)).string());
}

void Child::SetFlag(const std::string& flag, const std::string& value) {
  const auto found = std::find(arguments_.begin(), arguments_.end(), flag);
  if (found == arguments_.end()) {
    arguments_.insert(arguments_.end(), {flag, value});
  } else {
    found[1] = value;
  }
}

void Child::Start() {
  std::vector<char*> argv(arguments_.size() + 1);
  for (std::size_t i = 0; i < arguments_.size(); ++i) argv[i] = arguments_[i].data();
  const int log = open(log_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  if (log < 0) throw Failure("cannot write to {}: {}", log_, transport::ErrorText(errno));
  // A log from an earlier start may be open to others. One that is a link to a device stays so.
  if (std::error_code ignored; fs::is_regular_file(log_, ignored)) std::ignore = MakePrivate(log_);
  int ends[2] = {-1, -1};
  const pid_t parent = getpid();
  pid_ = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
  if (pid_ == 0) BecomeChild(parent, ends[1], log, argv.data());
  const int error = errno;
  close(log);
  close(ends[1]);
  output_ = ends[0];
  if (pid_ < 0) throw Failure("cannot start {}: {}", name_, transport::ErrorText(error));
  running_ = true;
}

std::optional<std::string> Child::AwaitAddress() {
  pollfd readable{.fd = output_, .events = POLLIN};
  while (poll(&readable, 1, 100) <= 0) {
    if (StopRequested()) return std::nullopt;
  }
  char line[512];  // A write this short to a pipe is atomic.
  const ssize_t size = read(output_, line, sizeof(line));
  close(std::exchange(output_, -1));
  if (size > 0) return std::string(line, size - 1);
  while (!Reap()) std::this_thread::sleep_for(kPollInterval);
  const std::string error = LastError();
  if (error.empty()) throw Failure("{}", DescribeEnd());
  if (WEXITSTATUS(wait_status_) == kExitBadUsage) throw BadUsage("{}", error);
  throw Failure("{}", error);
}

void Child::Signal(int number) const {
  if (running_) kill(pid_, number);
}

bool Child::Reap() {
  if (!running_ || waitpid(pid_, &wait_status_, WNOHANG) == 0) return false;
  running_ = false;
  return true;
}

std::string Child::LastError() const {
  constexpr std::string_view kPrefix = "chainring: ";
  if (!WIFEXITED(wait_status_) || succeeded()) return "";
  std::ifstream log(log_, std::ios::ate);
  log.seekg(std::max<std::streamoff>(log.tellg() - kLogTailBytes, 0));
  std::string last;
  for (std::string line; std::getline(log, line);) last = line;
  if (last.starts_with(kPrefix)) return last.substr(kPrefix.size());
  return MessageOfJsonLogLine(last, LogLevel::kError).value_or("");
}

std::string Child::DescribeEnd() const {
  const std::string who = fmt::format("{} (pid {})", name_, pid_);
  if (succeeded()) return who + " stopped";
  if (WIFSIGNALED(wait_status_)) {
    return fmt::format("{} was ended by signal {} ({})", who, WTERMSIG(wait_status_),
                       strsignal(WTERMSIG(wait_status_)));
  }
  const std::string error = LastError();
  if (!error.empty()) return fmt::format("{} failed: {}", who, error);
  return fmt::format("{} exited with status {}; see {}", who, WEXITSTATUS(wait_status_), log_);
}

std::string Child::CommandLine() const {
  std::string line;
  for (const std::string& argument : arguments_) {
    line += (line.empty() ? "" : " ") + ShellQuoted(argument);
  }
  return line;
}

LocalCluster::LocalCluster(UpFlags flags)
    : flags_(std::move(flags)),
      folder_(flags_.dir),
      servers_(
          flags_.servers.value_or(folder_.servers() > 0 ? folder_.servers() : kServersDefault)) {
  if (servers_ < folder_.servers()) {
    throw BadUsage("the cluster in {} has {} servers, and needs them all; leave out --servers {}",
                   flags_.dir, folder_.servers(), servers_);
  }
  // Were it ignored, as a parent may leave it, the children's exit statuses would be lost.
  std::signal(SIGCHLD, SIG_DFL);
}

std::vector<std::string> LocalCluster::ManagerArguments() const {
  std::vector<std::string> arguments{"manager", "--listen", flags_.listen, "--initial-servers",
                                     std::to_string(servers_)};
  const auto add_capped = [&](const char* flag, std::optional<std::uint32_t> value) {
    if (value)
      arguments.insert(arguments.end(), {flag, std::to_string(std::min(*value, servers_))});
  };
  // A cluster that was too small for the default gets it as it grows; any other keeps its number.
  const std::uint32_t usual = Settings().replicas;
  const bool outgrows_cap = folder_.servers() < std::min(usual, servers_);
  add_capped("--replicas", outgrows_cap ? flags_.replicas.value_or(usual) : flags_.replicas);
  add_capped("--min-copies", flags_.min_copies);
  arguments.insert(arguments.end(), flags_.manager_arguments.begin(),
                   flags_.manager_arguments.end());
  return arguments;
}

std::vector<std::string> LocalCluster::ServerArguments(const std::string& host) const {
  std::vector<std::string> arguments{"server", "--manager", address_, "--listen",
                                     transport::HostPort{host, 0}.ToString()};
  if (!flags_.advertise.empty()) {
    arguments.insert(arguments.end(),
                     {"--advertise", transport::HostPort{flags_.advertise, 0}.ToString()});
  }
  arguments.insert(arguments.end(), flags_.server_arguments.begin(), flags_.server_arguments.end());
  if (std::ranges::find(arguments, "--share-cores") == arguments.end()) {
    arguments.insert(arguments.end(), {"--share-cores", std::to_string(servers_)});
  }
  return arguments;
}

bool LocalCluster::Start() {
  const transport::HostPort listen = OrThrow(transport::ParseAddress(flags_.listen));
  const std::optional<transport::SocketAddress> numeric = transport::NumericAddress(listen);
  if (numeric && numeric->wildcard() && flags_.advertise.empty()) {
    throw BadUsage("others cannot connect to {}; give --advertise HOST with this machine's address",
                   listen.host);
  }
  // What the children would refuse, before there is a folder.
  RequireAuthorities(flags_.access);
  TransportOptions(flags_.access, flags_.listen);
  if (!flags_.metrics.empty())
    RefuseOpenMetrics(flags_.access, MetricsAddress(flags_.metrics, servers_));
  folder_.Create();
  const auto start = [&](const std::string& name, std::vector<std::string> arguments) {
    std::ranges::move(AsArguments(flags_.access), std::back_inserter(arguments));
    std::ranges::move(LogArguments(), std::back_inserter(arguments));
    if (!flags_.metrics.empty()) {
      arguments.insert(arguments.end(),
                       {"--metrics", MetricsAddress(flags_.metrics, children_.size())});
    }
    // Settings have been applied once, to this command, and what suits it may not suit a child.
    arguments.emplace_back("--flags-only");
    children_.emplace_back(folder_, name, std::move(arguments)).Start();
  };

  start(ClusterFolder::ManagerName(), ManagerArguments());
  const std::optional<std::string> bound = children_[0].AwaitAddress();
  if (!bound) return false;
  children_[0].SetFlag("--listen", *bound);
  transport::HostPort manager = OrThrow(transport::ParseAddress(*bound));
  if (!flags_.advertise.empty()) manager.host = flags_.advertise;
  address_ = manager.ToString();
  // Connecting first shows that a new cluster's settings are stored before it gets servers. But a
  // manager that has had servers admits no client until they are back.
  const bool fresh = folder_.servers() == 0;
  if (fresh) client_.emplace(chainring::Connect(address_, ClientOptions(flags_.access)));

  folder_.Reserve(servers_);
  for (std::uint32_t number = 1; number <= servers_; ++number) {
    start(ClusterFolder::ServerName(number), ServerArguments(listen.host));
    if (!fresh) continue;
    // The manager numbers servers as they come, and each should have the number of its folder.
    if (!children_.back().AwaitAddress()) return false;
    while (worker::GetReport(*client_).map.servers.size() < number) {
      if (children_.back().Reap()) throw Failure("{}", children_.back().DescribeEnd());
      if (StopRequested()) return false;
      std::this_thread::sleep_for(kPollInterval);
    }
  }
  return fresh || std::all_of(children_.begin() + 1, children_.end(),
                              [](Child& server) { return server.AwaitAddress().has_value(); });
}

LocalCluster::Health LocalCluster::CheckHealth() {
  try {
    if (!client_) client_.emplace(chainring::Connect(address_, ClientOptions(flags_.access)));
    const auto [map, report] = worker::GetReport(*client_, chainring::Seconds(1));
    Health health{.problems = report.problems};
    for (const Child& child : std::span(children_).subspan(1)) {
      const auto is_child = [&](const auto& entry) {
        return entry.second.up && entry.second.pid == static_cast<std::uint32_t>(child.pid());
      };
      if (child.running() && std::none_of(map.servers.begin(), map.servers.end(), is_child)) {
        health.problems.push_back(child.name() + " has not joined yet");
        return health;
      }
    }
    if (report.healthy) health.settings = map.settings();
    return health;
  } catch (const chainring::Error& error) {
    return {.problems = {error.what()}};
  }
}

std::optional<std::string> LocalCluster::Stop() {
  client_.reset();
  if (children_.empty()) return std::nullopt;
  const int signals_before = std::max(StopSignalCount(), 1);
  const std::optional<std::string> manager = StopAll({children_.data(), 1}, signals_before);
  const std::optional<std::string> server =
      StopAll(std::span(children_).subspan(1), signals_before);
  return manager ? manager : server;
}

void RunUp(const UpFlags& flags) {
  constexpr auto kComplaintInterval = std::chrono::seconds(5);
  SetDefaultLogLevel(LogLevel::kError);
  CatchStopSignals(SecondSignal::kRecorded);
  LocalCluster cluster(flags);
  if (!cluster.Start()) return;

  bool ready = false;
  auto next_complaint = std::chrono::steady_clock::now() + kComplaintInterval;
  std::vector<Child>& children = cluster.children();
  while (!StopRequested()) {
    for (Child& child : children) {
      if (!child.Reap()) continue;
      if (!ready) throw Failure("{}", child.DescribeEnd());
      Note(fmt::format("{}. To start it again:\n  {}", child.DescribeEnd(), child.CommandLine()));
    }
    if (std::none_of(children.begin(), children.end(), std::mem_fn(&Child::running))) {
      throw Failure("every process has ended; run `chainring up` again to restart the cluster");
    }
    if (!ready) {
      const LocalCluster::Health health = cluster.CheckHealth();
      ready = health.settings.has_value();
      if (ready) {
        Note(fmt::format("The cluster is healthy: {}, {}, logs in {}. Ctrl-C stops it.",
                         Counted(cluster.servers(), "server"),
                         Counted(health.settings->replicas, "replica"), flags.dir));
        Announce(cluster.address());
      } else if (std::chrono::steady_clock::now() > next_complaint) {
        next_complaint += kComplaintInterval;
        for (const std::string& problem : health.problems) {
          Note(fmt::format("The cluster at {} is not healthy yet: {}", cluster.address(), problem));
        }
      }
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  if (const std::optional<std::string> failure = cluster.Stop()) throw Failure("{}", *failure);
}

}  // namespace cr::cli
