#pragma once

#include <termios.h>

#include <chrono>
#include <optional>
#include <string_view>

namespace cr::cli {

// Takes over the terminal on standard output until it is destroyed, and then leaves it as it was.
// Stop signals must be caught meanwhile.
class Screen {
 public:
  static bool Available();

  Screen();
  ~Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;

  static std::size_t Height();
  // Replaces what is shown. What does not fit is cut off.
  static void Draw(std::string_view text);
  // Returns false as soon as `q` is pressed or a stop signal comes.
  bool WaitUntil(std::chrono::steady_clock::time_point time) const;

 private:
  std::optional<termios> keyboard_;  // As it was; none if keys are not ours to read.
};

}  // namespace cr::cli
