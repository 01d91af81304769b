#include "cli/output/screen.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string>

#include "cli/output/terminal.h"

namespace cr::cli {
namespace {

// kEnter switches to the alternate screen, with no cursor and no wrapping. kLeave undoes that.
constexpr std::string_view kEnter = "\x1b[?1049h\x1b[?25l\x1b[?7l";
constexpr std::string_view kLeave = "\x1b[?7h\x1b[?25h\x1b[?1049l";
constexpr int kSignalCheckMs = 20;

winsize TerminalSize() {
  winsize size{};
  const bool known =
      ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 0 && size.ws_col > 0;
  return known ? size : winsize{.ws_row = 24, .ws_col = 80};
}

std::string_view FirstCodePoints(std::string_view line, std::size_t count) {
  for (std::size_t i = 0; i < line.size(); ++i) {
    if ((line[i] & 0xC0) != 0x80 && count-- == 0) return line.substr(0, i);
  }
  return line;
}

}  // namespace

bool Screen::Available() {
  const char* term = std::getenv("TERM");
  return isatty(STDOUT_FILENO) == 1 && (term == nullptr || std::string_view(term) != "dumb");
}

Screen::Screen() {
  // A background process leaves the input mode alone, since a change would stop it with SIGTTOU.
  const pid_t foreground = tcgetpgrp(STDIN_FILENO);
  termios mode{};
  if ((foreground < 0 || foreground == getpgrp()) && tcgetattr(STDIN_FILENO, &mode) == 0) {
    saved_input_mode_ = mode;
    mode.c_lflag &= ~(ICANON | ECHO);
    mode.c_cc[VMIN] = 1;
    // Ctrl-Z and Ctrl-\ are disabled, since they would leave the shell on the alternate screen.
    mode.c_cc[VSUSP] = mode.c_cc[VQUIT] = _POSIX_VDISABLE;
    tcsetattr(STDIN_FILENO, TCSANOW, &mode);
  }
  WriteAll(STDOUT_FILENO, kEnter);
}

Screen::~Screen() {
  WriteAll(STDOUT_FILENO, kLeave);
  if (saved_input_mode_) tcsetattr(STDIN_FILENO, TCSANOW, &*saved_input_mode_);
}

std::size_t Screen::Height() { return TerminalSize().ws_row; }

void Screen::Draw(std::string_view text) {
  const winsize size = TerminalSize();
  std::string frame = "\x1b[H";
  for (int row = 0; row < size.ws_row; ++row) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    frame.append(row > 0 ? "\r\n" : "").append("\x1b[K").append(FirstCodePoints(line, size.ws_col));
  }
  Print(frame);
}

bool Screen::WaitUntil(std::chrono::steady_clock::time_point time) const {
  do {
    pollfd keys{.fd = saved_input_mode_ ? STDIN_FILENO : -1, .events = POLLIN};
    char key = 0;
    const bool pressed = poll(&keys, 1, kSignalCheckMs) > 0;
    if (StopRequested() || (pressed && (read(STDIN_FILENO, &key, 1) <= 0 || key == 'q')))
      return false;
  } while (std::chrono::steady_clock::now() < time);
  return true;
}

}  // namespace cr::cli
