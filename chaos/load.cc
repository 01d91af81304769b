// A load whose right answer is known, for the chaos scripts.
//
// It adds 1 to every float of random rows among its own keys, in a `sum` table that exists, and
// checks each pull against what it has pushed. It runs until its input closes or a signal comes.
// With `--sweep 1` it first pushes to every key, at full speed, and at the end pulls every key.
//
// The ledger file holds two 32-bit counts for each key: the updates issued, and those of them that
// were acknowledged. It is mapped, so it is right even after SIGKILL.
//
// Output, with times in seconds on CLOCK_MONOTONIC:
//   sample TIME THROUGH UPDATES LONGEST   Every request issued by THROUGH is done; UPDATES are
//                                         acknowledged in all; the longest that one request took
//                                         since the last sample is LONGEST.
//   waiting MESSAGE                       A wait reached its deadline, and is taken up again.
//
// Exit status: 0 stopped, 1 failed, 2 bad usage, 3 the cluster ended its session.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <deque>
#include <map>
#include <numeric>
#include <optional>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

#include <chainring/chainring.h>

namespace cr::chaos {
namespace {

using chainring::Key;
using chainring::Seconds;
using Clock = std::chrono::steady_clock;

constexpr const char* kUsage =
    "usage: chainring_load --manager HOST:PORT --table NAME --ledger FILE [--seed N]\n"
    "         [--first-key N] [--keys N] [--batch N] [--in-flight N] [--rate PUSHES_A_SECOND]\n"
    "         [--transport auto|tcp|verbs] [--session-timeout SECONDS] [--sweep 0|1]\n"
    "         [--group NAME --size N --rank N [--barrier-every ITERATIONS]]";

constexpr std::uint32_t kExactMax = 1U << 24;  // Floats count no further in ones.
constexpr std::uint64_t kPushesPerPull = 4;
constexpr std::uint64_t kSweepKeys = 512;  // In one request.
constexpr auto kSampleInterval = std::chrono::milliseconds(20);
constexpr Seconds kDeadline{1};
constexpr Seconds kPatience{120};  // For connecting, joining and closing.

std::atomic<bool> stop_requested = false;

std::optional<chainring::Transport> TransportNamed(const std::string& name) {
  if (name == "auto") return chainring::Transport::kAuto;
  if (name == "tcp") return chainring::Transport::kTcp;
  if (name == "verbs") return chainring::Transport::kVerbs;
  return std::nullopt;
}

struct Options {
  std::string manager, table, ledger, group;
  std::string transport = "auto";
  std::uint64_t first_key = 0;
  std::uint64_t keys = 20'000;
  std::uint64_t batch = 256;
  std::uint64_t in_flight = 8;
  std::uint64_t rate = 0;  // Zero is full speed.
  std::uint64_t seed = 0;
  std::uint64_t session_timeout = 120;
  std::uint64_t size = 1;
  std::uint64_t rank = 0;
  std::uint64_t barrier_every = 0;  // Zero is never.
  std::uint64_t sweep = 0;
};

std::optional<Options> Parse(std::span<char*> arguments) {
  Options options;
  const std::map<std::string, std::string*> texts{{"--manager", &options.manager},
                                                  {"--table", &options.table},
                                                  {"--ledger", &options.ledger},
                                                  {"--group", &options.group},
                                                  {"--transport", &options.transport}};
  const std::map<std::string, std::uint64_t*> numbers{
      {"--first-key", &options.first_key},
      {"--keys", &options.keys},
      {"--batch", &options.batch},
      {"--in-flight", &options.in_flight},
      {"--rate", &options.rate},
      {"--seed", &options.seed},
      {"--session-timeout", &options.session_timeout},
      {"--size", &options.size},
      {"--rank", &options.rank},
      {"--sweep", &options.sweep},
      {"--barrier-every", &options.barrier_every}};
  for (; arguments.size() >= 2; arguments = arguments.subspan(2)) {
    const std::string name = arguments[0];
    const std::string value = arguments[1];
    if (texts.contains(name)) {
      *texts.at(name) = value;
      continue;
    }
    if (!numbers.contains(name)) return std::nullopt;
    const char* end = value.data() + value.size();
    const auto parsed = std::from_chars(value.data(), end, *numbers.at(name));
    if (parsed.ec != std::errc() || parsed.ptr != end) return std::nullopt;
  }
  const bool good = arguments.empty() && !options.manager.empty() && !options.table.empty() &&
                    !options.ledger.empty() && options.keys > 0 && options.batch > 0 &&
                    options.in_flight > 0 && TransportNamed(options.transport).has_value();
  return good ? std::optional(options) : std::nullopt;
}

struct Counts {
  std::uint32_t issued;
  std::uint32_t acknowledged;
};

// Stays mapped until the process ends.
std::span<Counts> MapLedger(const std::string& path, std::size_t keys) {
  const std::size_t bytes = keys * sizeof(Counts);
  const int fd = open(path.c_str(), O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  void* memory = fd >= 0 && ftruncate(fd, static_cast<off_t>(bytes)) == 0
                     ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
                     : MAP_FAILED;
  if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category(), path);
  close(fd);
  return {static_cast<Counts*>(memory), keys};
}

template <typename Wait>
void Persist(Wait wait) {
  while (true) {
    try {
      wait(kDeadline);
      return;
    } catch (const chainring::Timeout& timeout) {
      std::printf("waiting %s\n", timeout.what());
      std::fflush(stdout);
    }
  }
}

class Load {
 public:
  Load(const Options& options, chainring::Client& client, std::span<Counts> ledger)
      : options_(options),
        ledger_(ledger),
        table_(client.OpenTable(options.table)),
        ones_(std::max(options.batch, kSweepKeys) * table_.Dim(), 1.0F),
        random_(options.seed) {
    if (options.group.empty()) return;
    worker_ = client.Join(options.group, {.size = static_cast<std::uint32_t>(options.size),
                                          .rank = static_cast<std::uint32_t>(options.rank)});
  }

  void Run() {
    if (options_.sweep != 0) Sweep(&Load::Push);
    for (std::uint64_t step = 1; !stop_requested; ++step) {
      if (options_.rate > 0) Pace();
      // A worker pulls in every iteration, or the delay would not hold it back.
      if (worker_ || step % kPushesPerPull == 0) Pull(RandomKeys());
      Push(RandomKeys());
      if (worker_) {
        worker_->NextIteration();
        if (options_.barrier_every > 0 && step % options_.barrier_every == 0) Barrier(*worker_);
      }
      RetireDownTo(options_.in_flight - 1);
    }
    RetireDownTo(0);
    if (options_.sweep != 0) Sweep(&Load::Pull);
    Sample(Clock::now());
  }

 private:
  struct Request {
    Clock::time_point issued;
    std::vector<Key> keys;
    std::optional<chainring::Pending> push;
    chainring::PendingRows pull;
    std::vector<std::uint32_t> least;  // That the pull may show, for each key.
  };

  Counts& CountsOf(Key key) { return ledger_[key - options_.first_key]; }

  // Time lost in a stall is not made up for.
  void Pace() {
    if (Clock::now() < due_) RetireDownTo(0);  // Or the sleep would count as their wait.
    std::this_thread::sleep_until(due_);
    due_ = Clock::now() +
           Clock::duration(std::chrono::seconds(1)) / static_cast<Clock::rep>(options_.rate);
  }

  std::vector<Key> RandomKeys() {
    std::vector<Key> keys(options_.batch);
    for (Key& key : keys) key = options_.first_key + random_() % options_.keys;
    return keys;
  }

  void Sweep(void (Load::*send)(std::vector<Key>)) {
    for (std::uint64_t done = 0; done < options_.keys; done += kSweepKeys) {
      std::vector<Key> keys(std::min(kSweepKeys, options_.keys - done));
      std::iota(keys.begin(), keys.end(), options_.first_key + done);
      (this->*send)(std::move(keys));
      RetireDownTo(options_.in_flight - 1);
    }
    RetireDownTo(0);
  }

  Request& NewRequest(std::vector<Key> keys) {
    Request& request = requests_.emplace_back();
    request.keys = std::move(keys);
    request.issued = Clock::now();
    return request;
  }

  void Push(std::vector<Key> keys) {
    Request& request = NewRequest(std::move(keys));
    for (const Key key : request.keys) {
      if (++CountsOf(key).issued == kExactMax) {
        throw std::runtime_error("a count has grown too large for a float; use more --keys");
      }
    }
    const auto ones = std::span(ones_).first(request.keys.size() * table_.Dim());
    request.push =
        worker_ ? worker_->Push(table_, request.keys, ones) : table_.Push(request.keys, ones);
  }

  void Pull(std::vector<Key> keys) {
    Request& request = NewRequest(std::move(keys));
    for (const Key key : request.keys) request.least.push_back(CountsOf(key).issued);
    request.pull =
        worker_ ? worker_->PullAsync(table_, request.keys) : table_.PullAsync(request.keys);
  }

  void Barrier(chainring::Worker& worker) {
    RetireDownTo(0);
    const Clock::time_point issued = Clock::now();
    Persist([&](Seconds deadline) { worker.Barrier(deadline); });
    Record(issued);
  }

  // Oldest first. One that ends out of turn is timed too long, but no longer than the one before.
  void RetireDownTo(std::size_t count) {
    for (; requests_.size() > count; requests_.pop_front()) {
      const Request& request = requests_.front();
      if (request.push) {
        Persist([&](Seconds deadline) { request.push->Wait(deadline); });
        for (const Key key : request.keys) ++CountsOf(key).acknowledged;
        updates_ += request.keys.size();
      } else {
        Persist([&](Seconds deadline) { Check(request, request.pull.Wait(deadline)); });
      }
      Record(request.issued);
    }
  }

  // A pull includes every push issued before it, and may include those issued since.
  void Check(const Request& request, std::span<const float> rows) {
    const std::size_t dim = rows.size() / request.keys.size();
    for (std::size_t i = 0; i < request.keys.size(); ++i) {
      const std::uint32_t least = request.least[i];
      const std::uint32_t most = CountsOf(request.keys[i]).issued;
      for (const float value : rows.subspan(i * dim, dim)) {
        if (value >= static_cast<float>(least) && value <= static_cast<float>(most)) continue;
        throw std::runtime_error("a pull of key " + std::to_string(request.keys[i]) + " gave " +
                                 std::to_string(value) + ", and not from " + std::to_string(least) +
                                 " to " + std::to_string(most));
      }
    }
  }

  void Record(Clock::time_point issued) {
    const Clock::time_point now = Clock::now();
    through_ = issued;
    longest_ = std::max(longest_, now - issued);
    if (now - sampled_ >= kSampleInterval) Sample(now);
  }

  void Sample(Clock::time_point now) {
    std::printf("sample %.6f %.6f %s %.6f\n", Seconds(now.time_since_epoch()).count(),
                Seconds(through_.time_since_epoch()).count(), std::to_string(updates_).c_str(),
                Seconds(longest_).count());
    std::fflush(stdout);
    sampled_ = now;
    longest_ = {};
  }

  const Options& options_;
  std::span<Counts> ledger_;
  chainring::Table table_;
  std::vector<float> ones_;
  std::mt19937_64 random_;
  std::optional<chainring::Worker> worker_;
  std::deque<Request> requests_;

  std::uint64_t updates_ = 0;
  Clock::time_point due_, sampled_, through_;
  Clock::duration longest_{};
};

void Run(const Options& options) {
  for (const int number : {SIGINT, SIGTERM}) {
    std::signal(number, [](int) { stop_requested = true; });
  }
  std::thread([] {
    char ignored = 0;
    while (read(STDIN_FILENO, &ignored, 1) > 0) continue;
    stop_requested = true;
  }).detach();

  const std::span<Counts> ledger = MapLedger(options.ledger, options.keys);
  chainring::Client client =
      chainring::Connect(options.manager, {.timeout = kPatience,
                                           .transport = *TransportNamed(options.transport),
                                           .session_timeout = Seconds(options.session_timeout)});
  Load load(options, client, ledger);
  load.Run();
  client.Close();
}

}  // namespace
}  // namespace cr::chaos

int main(int argc, char** argv) {
  try {
    const auto options = cr::chaos::Parse(std::span(argv, argc).subspan(1));
    if (!options) {
      std::fprintf(stderr, "%s\n", cr::chaos::kUsage);
      return 2;
    }
    cr::chaos::Run(*options);
    return 0;
  } catch (const chainring::SessionEnded& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 3;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
