#pragma once

#include <termios.h>

#include <chrono>
#include <optional>
#include <string_view>

namespace cr::cli {

// A Screen takes over the terminal on standard output, and restores the terminal when destroyed.
// The caller must catch stop signals meanwhile, or a signal would skip the restoring.
class Screen {
 public:
  static bool Available();

  Screen();
  ~Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;

  static std::size_t Height();
  // Replaces what is shown. Text beyond the terminal's edges is cut off.
  static void Draw(std::string_view text);
  // Returns false as soon as `q` is pressed or a stop signal comes.
  bool WaitUntil(std::chrono::steady_clock::time_point time) const;

 private:
  std::optional<termios> saved_input_mode_;  // Empty if this process may not read the keyboard.
};

}  // namespace cr::cli
