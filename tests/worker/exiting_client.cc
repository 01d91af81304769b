// A program that pushes and ends without closing its client, for exit_test.cc.
//
//   exiting_client MANAGER TABLE HOW OUTCOME
//
// It adds 1 to key 1 a hundred times. With the outcome `unseen` or `seen` it then makes a push that
// overflows, and with `seen` it waits for that.

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <iostream>
#include <limits>
#include <optional>
#include <stdexcept>
#include <string>

#include <chainring/chainring.h>

namespace {

std::optional<chainring::Client> global_client;

void Push(chainring::Client& client, const std::string& name, const std::string& outcome) {
  const chainring::Table table = client.Table(name);
  const std::array<chainring::Key, 1> counted{1};
  for (int i = 0; i < 100; ++i) table.Push(counted, std::array{1.0F});
  if (outcome == "fine") return;
  const std::array<chainring::Key, 1> full{2};
  const std::array most{std::numeric_limits<float>::max()};
  table.Set(full, most);
  const chainring::Pending push = table.Push(full, most);
  try {
    if (outcome == "seen") push.Wait();
  } catch (const chainring::Error&) {
    std::cout << "caught ";
  }
}

int Run(const std::string& manager, const std::string& name, const std::string& how,
        const std::string& outcome) {
  chainring::Client client = chainring::Connect(
      manager, {.timeout = chainring::Seconds{120}, .transport = chainring::Transport::kTcp});
  if (how == "forks" || how == "is_static") {
    global_client = std::move(client);
    Push(*global_client, name, outcome);
  } else {
    Push(client, name, outcome);
  }
  if (how == "forks") {
    // The child inherits writes that are under way, and a client that it must not close.
    if (fork() == 0) std::exit(0);
    int status = 0;
    wait(&status);
    std::cout << "child " << status << ' ';
    global_client->OpenTable(name).Push(std::array<chainring::Key, 1>{3}, std::array{1.0F}).Wait();
  }
  std::cout << "done";
  if (how == "exits") std::exit(0);
  if (how == "exits_7") std::exit(7);
  if (how == "throws") throw std::runtime_error("an error of the program's own");
  return 0;
}

}  // namespace

// A forked child, and a thread that outlives OpenSSL's exit handler, leave memory that only the end
// of the process frees. LeakSanitizer would fail the exit status that this program is here to show.
extern "C" int __lsan_is_turned_off() { return 1; }

int main(int count, char** arguments) {
  if (count != 5) return 2;
  try {
    return Run(arguments[1], arguments[2], arguments[3], arguments[4]);
  } catch (const chainring::Error& error) {
    std::cerr << error.what() << '\n';
    return 3;
  } catch (const std::runtime_error&) {
    return 0;
  }
}
