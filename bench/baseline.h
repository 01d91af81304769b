#pragma once

#include <netinet/in.h>
#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <optional>

#include "cli/bench/run.h"

// What the programs that Chainring is compared with have in common. Each starts its own server on
// loopback, and talks to bench/measure as `chainring bench --json --on-cue` does.
namespace cr::bench {

struct Arguments {
  Kind kind;
  chainring::Seconds length;
  std::uint32_t in_flight;
  std::optional<std::uint32_t> keys;
};

// Takes WORKLOAD SECONDS IN_FLIGHT [KEYS], and returns the exit status.
int BaselineMain(int argc, const char* const* argv, void (*body)(const Arguments&));

// Prints one JSON object, at once.
void PrintLine(const cli::Json::Members& members);

// Fills the store, and times a round for each line of input. Prints a line of JSON after each.
void TimeOnCue(Run& run, const Arguments& arguments, pid_t server);

// Throws std::system_error for a system call that returned less than 0.
int Checked(long result, const char* call);

// A TCP socket on a free port of the loopback address, which is put in `address`.
int BindLoopback(sockaddr_in& address);

// A process that runs `body`, and is killed when this object or this process ends. Make it before
// any thread.
class Child {
 public:
  explicit Child(const std::function<void()>& body);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }

 private:
  pid_t pid_;
};

}  // namespace cr::bench
