#include "bench/baseline.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstdio>
#include <string>
#include <system_error>

#include <chainring/error.h>
#include <fmt/core.h>

namespace cr::bench {
namespace {

constexpr double kSecondsMax = 1e6;

template <typename Number>
Number Parse(std::string_view name, std::string_view text, Number least, Number most) {
  Number value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error == std::errc() && end == text.end() && value >= least && value <= most) return value;
  throw chainring::InvalidArgument(
      fmt::format("{} must be from {} to {}, not \"{}\"", name, least, most, text));
}

Arguments ParseArguments(int argc, const char* const* argv) {
  if (argc != 4 && argc != 5) {
    throw chainring::InvalidArgument("expected WORKLOAD SECONDS IN_FLIGHT [KEYS]");
  }
  Arguments arguments{ParseKind(argv[1]),
                      chainring::Seconds(Parse("SECONDS", argv[2], 0.0, kSecondsMax)),
                      Parse("IN_FLIGHT", argv[3], 1U, kInFlightMax)};
  if (arguments.kind == Kind::kSketch || arguments.kind == Kind::kTables) {
    throw chainring::InvalidArgument(fmt::format("{} has no baseline", argv[1]));
  }
  if (argc == 5) arguments.keys = Parse("KEYS", argv[4], 1U, kKeysMax);
  return arguments;
}

int StatusOf(const std::function<void()>& body) {
  try {
    body();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", program_invocation_short_name, error.what());
    return dynamic_cast<const chainring::InvalidArgument*>(&error) != nullptr ? 2 : 1;
  }
}

}  // namespace

void PrintLine(const cli::Json::Members& members) {
  Checked(std::puts(cli::Json::Object(members).text().c_str()), "puts");
  Checked(std::fflush(stdout), "fflush");
}

int BaselineMain(int argc, const char* const* argv, void (*body)(const Arguments&)) {
  return StatusOf([&] { body(ParseArguments(argc, argv)); });
}

void TimeOnCue(Run& run, const Arguments& arguments, pid_t server) {
  cli::Json::Members fill = run.Fill().JsonMembers();
  fill.emplace_back("server_pid", server);
  PrintLine(fill);
  while (run.AwaitCue()) PrintLine(run.Time(arguments.length).JsonMembers());
}

int Checked(long result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return static_cast<int>(result);
}

int BindLoopback(sockaddr_in& address) {
  const int fd = Checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
  address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  Checked(bind(fd, reinterpret_cast<sockaddr*>(&address), size), "bind");
  Checked(getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size), "getsockname");
  return fd;
}

Child::Child(const std::function<void()>& body) {
  const pid_t parent = getpid();
  pid_ = Checked(fork(), "fork");
  if (pid_ != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  _exit(getppid() == parent ? StatusOf(body) : 1);
}

Child::~Child() {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

}  // namespace cr::bench
