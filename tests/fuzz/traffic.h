#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "tests/fuzz/choices.h"
#include "tests/sim/cluster.h"

namespace cr::testing {

// So that small data takes the paths of large data.
inline constexpr server::Tuning kSmallTuning{
    .page_bytes = 256, .fragment_bytes = 512, .log_bytes_min = 4096, .tombstones_min = 8};

// Whether a request or a map update gives a table a large sketch. A server rightly allocates that,
// and a fuzzer would take it for a fault.
bool RequestsLargeSketch(std::string_view request);
bool ListsLargeSketch(std::string_view update);

// Two clients that make every kind of call on a simulated cluster. Unlike the simulator's own loads
// they expect nothing of the answers, so they go on whatever has been damaged.
class Traffic {
 public:
  static constexpr std::size_t kCallBytes = 12;  // Enough choices for a Call.

  // `seed` is of their session ids.
  Traffic(sim::World& world, std::uint64_t seed);

  // For a healthy cluster: makes a table of each kind, with some rows, and starts a group and a
  // job.
  void Prepare();
  // Returns at once.
  void Call(Choices input);

 private:
  struct User {
    User(sim::World& world, worker::NodeOptions options) : client(world, std::move(options)) {}

    sim::Client client;
    std::shared_ptr<worker::GroupWorker> worker;
    worker::OpPtr last;
    worker::ReadPtr page;  // Of its capture.
  };

  void Await(User& user, const worker::OpPtr& op);
  void Write(User& user, TableId table, Choices& input);
  void Read(User& user, TableId table, Choices& input);
  void Work(User& user, TableId table, Choices& input);
  void Schedule(User& user, TableId table, Choices& input);
  void Administer(User& user, TableId table, Choices& input);

  sim::World& world_;
  std::deque<User> users_;
};

}  // namespace cr::testing
