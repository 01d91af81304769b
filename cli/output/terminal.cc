#include "cli/output/terminal.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <csignal>
#include <cstdlib>

#include "cli/output/errors.h"
#include "transport/stream/address.h"
#include "worker/backup/formats/text_format.h"

namespace cr::cli {
namespace {

constexpr auto kPlainProgressInterval = std::chrono::seconds(5);
constexpr std::size_t kBarWidthMax = 30;

std::atomic<bool> stop_requested = false;
std::atomic<bool> second_signal_kills = false;
std::atomic<int> stop_signal_count = 0;
std::atomic<int> last_stop_signal = 0;

void OnStopSignal(int number) {
  if (stop_requested && second_signal_kills) {
    std::signal(number, SIG_DFL);
    std::raise(number);
  }
  last_stop_signal = number;
  ++stop_signal_count;
  stop_requested = true;
}

std::size_t CountCodePoints(std::string_view text) {
  return std::count_if(text.begin(), text.end(), [](char c) { return (c & 0xC0) != 0x80; });
}

std::size_t TerminalWidth() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

void PrepareStandardStreams() {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
  std::signal(SIGPIPE, SIG_IGN);
}

int WriteAll(int fd, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(fd, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno == EAGAIN) {
      pollfd writable{.fd = fd, .events = POLLOUT};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

void Print(std::string_view text) {
  const int error = WriteAll(STDOUT_FILENO, text);
  if (error == EPIPE) throw OutputClosed();
  if (error != 0) throw Failure("cannot write to standard output: {}", transport::ErrorText(error));
}

void PrintLine(std::string line) { Print(line += '\n'); }

void Announce(std::string line) { WriteAll(STDOUT_FILENO, line += '\n'); }

void Note(std::string_view line) { WriteAll(STDERR_FILENO, fmt::format("{}\n", line)); }

void AppendFloat(float value, std::string& text) { backup::AppendFloat(value, text); }

std::string Columns(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], CountCodePoints(row[i]));
    }
  }
  std::string text;
  for (const std::vector<std::string>& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      text += row[i];
      if (i + 1 < row.size()) text.append(widths[i] - CountCodePoints(row[i]) + 2, ' ');
    }
    text += '\n';
  }
  return text;
}

ProgressLine::ProgressLine() {
  const char* term = std::getenv("TERM");
  terminal_ = isatty(STDERR_FILENO) == 1 && (term == nullptr || std::string_view(term) != "dumb");
}

void ProgressLine::Show(std::string_view label, double fraction, std::string_view detail) {
  std::string line(label);
  if (fraction >= 0) {
    fraction = std::min(fraction, 1.0);
    // The text is never cut for the bar, which takes only the columns that are left.
    const std::size_t text_width = label.size() + detail.size() + std::size(" [] 100%  ");
    const std::size_t width =
        std::min(std::max(TerminalWidth(), text_width) - text_width, kBarWidthMax);
    const std::string filled(static_cast<std::size_t>(fraction * static_cast<double>(width)), '=');
    if (terminal_ && width > 0) line += fmt::format(" [{:{}}]", filled, width);
    line += fmt::format(" {:3.0f}%", std::floor(100 * fraction));
  }
  line += fmt::format("  {}", detail);
  if (terminal_) {
    // A line that wrapped could not be redrawn.
    WriteAll(STDERR_FILENO, fmt::format("\r{}\x1b[K", line.substr(0, TerminalWidth() - 1)));
    drawn_ = true;
  } else if (std::chrono::steady_clock::now() - last_line_ >= kPlainProgressInterval) {
    last_line_ = std::chrono::steady_clock::now();
    Note(line);
  }
}

void ProgressLine::Clear() {
  if (std::exchange(drawn_, false)) WriteAll(STDERR_FILENO, "\r\x1b[K");
}

void CatchStopSignals(SecondSignal second) {
  second_signal_kills = second == SecondSignal::kKills;
  struct sigaction action = {};
  action.sa_handler = OnStopSignal;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  // nohup sets SIGHUP to be ignored, and it must stay ignored.
  struct sigaction hangup = {};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
}

const std::atomic<bool>& StopRequested() { return stop_requested; }
int StopSignalCount() { return stop_signal_count; }
int LastStopSignal() { return last_stop_signal; }

}  // namespace cr::cli
