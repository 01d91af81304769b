#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "core/base/network.h"

namespace cr::sim {

using namespace std::chrono_literals;

// The standard's distributions differ between libraries, and a seed must replay everywhere.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t Bits() { return engine_(); }
  std::uint32_t Below(std::size_t bound) { return static_cast<std::uint32_t>(Bits() % bound); }
  std::uint32_t Between(std::uint32_t low, std::uint32_t high) {
    return low + Below(high - low + 1);
  }
  bool OneIn(std::uint32_t n) { return Below(n) == 0; }
  Duration UpTo(Duration most) {
    return Duration(Below(static_cast<std::size_t>(most.count()) + 1));
  }
  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Below(choices.size())];
  }

 private:
  std::mt19937_64 engine_;
};

enum class Machine : int {};

class World;

// One event loop on a machine: a Node's Network, and its driver.
class Process final : public Network, public std::enable_shared_from_this<Process> {
 public:
  Process(World& world, Machine machine) : world_(world), machine_(machine) {}

  // With an address, it accepts connections.
  void Start(Node& node, const Endpoint& listens = {});
  // The Node is not used again. A `silent` death, as by loss of power, resets no connection until
  // the peer next sends on it.
  void Kill(bool silent = false);
  void Freeze(bool frozen);
  // Runs `work` in a coming turn. With none, just makes sure that there is a turn.
  void Post(std::function<void()> work = {});

  ConnectionId Connect(const Endpoint& endpoint) override;
  void Send(ConnectionId connection, OutFrame frame) override;
  void Close(ConnectionId connection) override;
  // What a block keeps from leaving.
  std::size_t Backlog(ConnectionId connection) const override;

  std::function<void()> after_turn;

 private:
  friend class World;
  struct Pipe;

  void Tick();
  void Turn();

  World& world_;
  const Machine machine_;
  Node* node_ = nullptr;
  Endpoint listens_;
  std::map<ConnectionId, std::shared_ptr<Pipe>> pipes_;  // The ones that it writes to.
  std::vector<std::function<void()>> inbox_;
  bool frozen_ = false;
  bool turn_due_ = false;
  bool tick_due_ = false;
};

// Time, and the network between processes. Everything follows from the seed.
class World {
 public:
  struct Options {
    Duration latency_max = 500us;
    Duration tick = 10ms;
    Duration per_byte{};  // Of each connection.
  };

  World(std::uint64_t seed, const Options& options) : random_(seed), options_(options) {}

  Random& random() { return random_; }
  Duration now() const { return now_; }
  Machine AddMachine() { return Machine{machines_++}; }

  void After(Duration delay, std::function<void()> event);
  // Returns false if `limit` passed first.
  bool RunUntil(const std::function<bool()>& done, Duration limit);
  void RunFor(Duration time);

  // As in TCP, what cannot cross is kept, and arrives in order after Unblock.
  void Block(Machine from, Machine to) { blocked_.insert({from, to}); }
  void Unblock(Machine from, Machine to);
  void UnblockAll();
  // Resets connections between the two, losing what is on its way: all, or a random one.
  void Cut(Machine a, Machine b, bool all = true);

  // Sees each frame as it is sent, and may change it.
  std::function<void(Machine from, Machine to, Frame& frame)> tap;
  // A hash of all frames so far, and when they were sent.
  std::uint64_t trace() const { return trace_; }

 private:
  friend class Process;
  using Pipe = Process::Pipe;
  using PipePtr = std::shared_ptr<Pipe>;

  struct Event {
    Duration time;
    std::uint64_t order;
    std::function<void()> run;
  };

  void Pump(const PipePtr& pipe);
  void Arrive(const PipePtr& pipe);
  void Accept(const PipePtr& pipe);

  Random random_;
  const Options options_;
  Duration now_{};
  std::uint64_t events_ = 0;
  std::vector<Event> heap_;
  int machines_ = 0;
  std::uint64_t connections_ = 0;
  std::uint64_t trace_ = 0;
  std::map<std::string, Machine> addresses_;
  std::map<std::pair<std::string, std::uint32_t>, Process*> listeners_;
  std::vector<Process*> processes_;
  std::set<std::pair<Machine, Machine>> blocked_;
  std::vector<PipePtr> stalled_;
};

}  // namespace cr::sim
