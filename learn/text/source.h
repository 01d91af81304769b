#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// Where bytes come from: files, folders of parts and pipes, compressed or not.
namespace cr::learn {

// Returns whether reading should stop. A source calls it before each read, and ten times a second
// while a pipe is silent. The function may be empty.
using StopCheck = std::function<bool()>;

// Thrown by a read whose StopCheck returned true.
struct Stopped : std::exception {};
// Thrown by a read that found nothing by its deadline. Nothing is lost, and reading may go on.
struct Silent : std::exception {};

using Clock = std::chrono::steady_clock;

class Source {
 public:
  virtual ~Source() = default;
  // Waits for at least one byte, and for no more than that. Returns 0 only at the end.
  virtual std::size_t Read(std::span<char> out) = 0;
  // Sets the deadline of all later reads. Only a pipe can miss a deadline.
  virtual void SetDeadline(std::optional<Clock::time_point> /*deadline*/) {}
  // Returns the descriptor of a regular file that holds just these bytes, or -1.
  virtual int descriptor() const { return -1; }
};

struct Input {
  std::string name;         // Printable.
  bool pipe = false;        // A pipe can be read only once, and may never end.
  std::uint64_t bytes = 0;  // As stored; 0 for a pipe.
  std::function<std::unique_ptr<Source>(const StopCheck&)> open;
  std::string path;
};

// Expands folders into their parts, in order of name, without the files whose names start with a
// dot or an underscore. "-" is standard input. A path that does not exist may be a shell's pattern.
// Opens nothing. Throws InvalidArgument for a path that cannot be read and for a folder with no
// parts.
std::vector<Input> ListInputs(std::span<const std::string> paths);

// "cannot read NAME: CAUSE", for an errno.
std::string CannotRead(const std::string& name, int error);

}  // namespace cr::learn
