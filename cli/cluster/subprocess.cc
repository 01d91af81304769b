#include "cli/cluster/subprocess.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <thread>

#include "cli/output/errors.h"
#include "cli/output/terminal.h"
#include "transport/stream/address.h"

namespace cr::cli {
namespace {

constexpr auto kSubprocessPollInterval = std::chrono::milliseconds(20);

std::vector<char*> Pointers(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  return pointers;
}

void AddInherited(std::vector<std::string>& variables) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('=') + 1);
    const auto same = [&](const std::string& variable) { return variable.starts_with(name); };
    if (std::ranges::none_of(variables, same)) variables.emplace_back(text);
  }
}

// Between fork and exec, so it makes only system calls. A failure's errno goes to `report`.
[[noreturn]] void BecomeCommand(pid_t parent, int report, char* const* argv, char* const* envp) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGPIPE, SIG_DFL);
  if (getppid() == parent) execvpe(argv[0], argv, envp);
  const int error = errno;
  _exit(write(report, &error, sizeof(error)) < 0 ? 126 : 127);
}

}  // namespace

int RunSubprocess(std::vector<std::string> command, std::vector<std::string> variables) {
  AddInherited(variables);
  const std::vector<char*> argv = Pointers(command);
  const std::vector<char*> envp = Pointers(variables);
  // Were it ignored, as a parent may leave it, the exit status would be lost.
  std::signal(SIGCHLD, SIG_DFL);
  int ends[2] = {-1, -1};
  const pid_t parent = getpid();
  const pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
  if (child == 0) BecomeCommand(parent, ends[1], argv.data(), envp.data());
  int error = child < 0 ? errno : 0;
  close(ends[1]);
  while (child > 0 && read(ends[0], &error, sizeof(error)) < 0 && errno == EINTR) {
  }
  close(ends[0]);

  int status = 0;
  for (int passed = 0; child > 0 && waitpid(child, &status, WNOHANG) == 0;) {
    if (const int count = StopSignalCount(); std::exchange(passed, count) != count) {
      // Ctrl-C at a terminal has reached the command already.
      const bool typed = LastStopSignal() == SIGINT && tcgetpgrp(STDIN_FILENO) == getpgrp();
      if (!typed) kill(child, LastStopSignal());
    }
    std::this_thread::sleep_for(kSubprocessPollInterval);
  }
  if (error != 0) throw Failure("cannot run {}: {}", command[0], transport::ErrorText(error));
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace cr::cli
