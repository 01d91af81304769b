// Does one small thing a great many times, for scenarios/churn.py to watch the memory meanwhile.
//
//   chainring_churn MANAGER requests|joins COUNT
//
// After each tenth it prints how many it has done, and waits for a line of input.

#include <cstdio>
#include <deque>
#include <iostream>
#include <string>

#include <chainring/chainring.h>

namespace {

constexpr std::uint64_t kKeys = 1000;
constexpr std::size_t kInFlight = 256;

// Pushes and pulls of one key, in turn. Nobody waits for the pushes.
void Request(const chainring::Table& table, std::uint64_t first, std::uint64_t end) {
  std::deque<chainring::PendingRows> pulls;
  for (std::uint64_t i = first; i < end; ++i) {
    const chainring::Key key = i / 2 % kKeys;
    const float one = 1;
    if (i % 2 == 0) {
      table.Push({&key, 1}, {&one, 1});
      continue;
    }
    pulls.push_back(table.PullAsync({&key, 1}));
    if (pulls.size() < kInFlight) continue;
    pulls.front().Wait();
    pulls.pop_front();
  }
  for (const chainring::PendingRows& pull : pulls) pull.Wait();
}

// Each worker joins a group that goes on, does one iteration, and leaves.
void Join(chainring::Client& client, const chainring::Table& table, std::uint64_t first,
          std::uint64_t end) {
  for (std::uint64_t i = first; i < end; ++i) {
    chainring::Worker worker = client.Join("churn");
    const chainring::Key key = i % kKeys;
    const float one = 1;
    worker.Push(table, {&key, 1}, {&one, 1});
    worker.NextIteration();
    worker.Finish();
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string what = argc == 4 ? argv[2] : "";
  if (what != "requests" && what != "joins") {
    std::fputs("usage: chainring_churn MANAGER requests|joins COUNT\n", stderr);
    return 2;
  }
  const std::uint64_t count = std::stoull(argv[3]);
  chainring::Client client = chainring::Connect(argv[1]);
  const chainring::Table table = client.Table(what, {.delay = 4});
  chainring::Worker resident = client.Join("churn");
  resident.Suspend();
  for (std::uint64_t tenth = 0; tenth < 10; ++tenth) {
    const std::uint64_t first = count * tenth / 10;
    const std::uint64_t end = count * (tenth + 1) / 10;
    what == "joins" ? Join(client, table, first, end) : Request(table, first, end);
    client.Flush();
    std::cout << end << std::endl;
    std::string line;
    std::getline(std::cin, line);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "chainring_churn: %s\n", error.what());
  return 1;
}
