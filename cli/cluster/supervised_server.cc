#include "cli/cluster/supervised_server.h"

#include <absl/strings/str_join.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <utility>

#include "cli/cluster/access.h"
#include "cli/output/errors.h"
#include "core/base/log.h"
#include "core/base/log_settings.h"
#include "transport/stream/address.h"

namespace cr::cli {
namespace {

// A server that keeps failing waits twice as long each time, between these limits.
constexpr std::chrono::milliseconds kRestartPauseMin{250};
constexpr std::chrono::milliseconds kRestartPauseMax{10'000};

std::vector<std::string> ArgumentsOfServer(const ServerFlags& flags) {
  std::vector<std::string> arguments{std::filesystem::read_symlink("/proc/self/exe"), "server",
                                     "--flags-only"};
  const auto add = [&](std::string_view flag, std::string_view value) {
    if (!value.empty()) arguments.push_back(fmt::format("{}={}", flag, value));
  };
  add("--dir", flags.dir);
  add("--manager", absl::StrJoin(flags.managers, ","));
  add("--listen", flags.listen);
  add("--advertise", flags.advertise);
  add("--zone", flags.zone);
  add("--threads", std::to_string(flags.threads));
  if (flags.memory_limit.bytes != 0)
    add("--memory-limit", std::to_string(flags.memory_limit.bytes));
  if (flags.transport == chainring::Transport::kTcp) add("--transport", "tcp");
  if (flags.transport == chainring::Transport::kVerbs) add("--transport", "verbs");
  add("--plugin", absl::StrJoin(flags.plugins, ","));
  add("--log-level", NameOf(ChosenLogLevel().value_or(LogLevel::kWarning)));
  if (ChosenLogFormat() == LogFormat::kJson) add("--log-format", "json");
  std::ranges::move(AsArguments(flags.access), std::back_inserter(arguments));
  return arguments;
}

// Between fork and exec, so it makes only system calls.
[[noreturn]] void BecomeServer(pid_t parent, char* const* argv) {
  // In a session of its own, signals for the job reach only the parent, which stops it in order.
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
  if (getppid() == parent && dup2(nothing, STDIN_FILENO) >= 0 &&
      dup2(nothing, STDOUT_FILENO) >= 0) {
    execv(argv[0], argv);
  }
  _exit(127);
}

}  // namespace

SupervisedServer::SupervisedServer(const ServerFlags& flags)
    : arguments_(ArgumentsOfServer(flags)) {
  // Were it ignored, as a parent may leave it, the exit status would be lost.
  std::signal(SIGCHLD, SIG_DFL);
  Start();
}

void SupervisedServer::Start() {
  std::vector<char*> argv(arguments_.size() + 1);
  for (std::size_t i = 0; i < arguments_.size(); ++i) argv[i] = arguments_[i].data();
  // The child must not take a stop signal in this process's handler, where it would be lost.
  sigset_t interrupt;
  sigset_t before;
  sigemptyset(&interrupt);
  sigaddset(&interrupt, SIGINT);
  pthread_sigmask(SIG_BLOCK, &interrupt, &before);
  const pid_t parent = getpid();
  pid_ = fork();
  const int error = errno;
  if (pid_ == 0) std::signal(SIGINT, SIG_DFL);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (pid_ == 0) BecomeServer(parent, argv.data());
  if (pid_ < 0) throw Failure("cannot start the server: {}", transport::ErrorText(error));
  started_at_ = Clock::now();
}

std::optional<int> SupervisedServer::KeepRunning(bool job_started) {
  const Clock::time_point now = Clock::now();
  if (pid_ < 0 && now >= restart_at_) Start();
  int status = 0;
  if (pid_ < 0 || waitpid(pid_, &status, WNOHANG) == 0) return std::nullopt;
  const pid_t ended = std::exchange(pid_, -1);
  if (!job_started && WIFEXITED(status) && WEXITSTATUS(status) != 0) return WEXITSTATUS(status);

  if (now - started_at_ > kRestartPauseMax) pause_ = {};
  pause_ = std::clamp<Clock::duration>(2 * pause_, kRestartPauseMin, kRestartPauseMax);
  restart_at_ = now + pause_;
  Log(LogLevel::kWarning, "the server (pid {}) {}; starting it again", ended,
      WIFSIGNALED(status) ? fmt::format("was ended by signal {} ({})", WTERMSIG(status),
                                        strsignal(WTERMSIG(status)))
                          : fmt::format("exited with status {}", WEXITSTATUS(status)));
  return std::nullopt;
}

int SupervisedServer::Stop() {
  if (pid_ < 0) return 0;
  int status = 0;
  // One that has crashed already is no failure of the job, whose rows are in its log.
  const bool running = waitpid(pid_, &status, WNOHANG) == 0;
  if (running) {
    kill(pid_, SIGINT);
    kill(pid_, SIGCONT);
    while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
    }
  }
  pid_ = -1;
  return running && WIFEXITED(status) ? WEXITSTATUS(status) : 0;
}

}  // namespace cr::cli
