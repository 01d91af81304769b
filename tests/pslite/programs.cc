// Programs for ps-lite's interface, which test_jobs.py starts in every role. The argument names
// one. Each checks its own results, and fails through CHECK.
#include <future>
#include <limits>
#include <map>
#include <numeric>

#include "ps/ps.h"

namespace {

using ps::Key;
using ps::KVMeta;
using Keys = std::vector<Key>;
using Floats = std::vector<float>;
using Ints = std::vector<int>;
constexpr int kEveryone = ps::kScheduler + ps::kServerGroup + ps::kWorkerGroup;

ps::Postoffice& Office() { return *ps::Postoffice::Get(); }

// Ascending, and spread over all servers.
Keys Spread(std::size_t count) {
  Keys keys(count);
  for (std::size_t i = 0; i < count; ++i) keys[i] = ps::kMaxKey / count * i + 5;
  return keys;
}

template <typename Val, typename Handle>
void Serve(int app, Handle handle) {
  if (!ps::IsServer()) return;
  auto* server = new ps::KVServer<Val>(app);
  server->set_request_handle(handle);
  ps::RegisterExitCallback([server] { delete server; });
}

template <typename Val>
std::vector<Val> Pulled(ps::KVWorker<Val>& worker, const Keys& keys) {
  std::vector<Val> vals;
  worker.Wait(worker.Pull(keys, &vals));
  return vals;
}

template <typename Call>
void CheckThrows(const std::string& words, Call call) {
  std::string message;
  try {
    call();
  } catch (const dmlc::Error& error) {
    message = error.what();
  }
  CHECK(message.find(words) != std::string::npos) << "'" << message << "' lacks '" << words << "'";
}

// Every process says who it is, and a worker then waits for the test's line.
void AwaitCue() {
  std::cout << ps::MyRank() << std::endl;
  std::string line;
  if (ps::IsWorker()) std::getline(std::cin, line);
}

// The same calls on a table (float) and on the default handle itself (any other type).
template <typename Val>
void CheckSums(int app) {
  using Vals = std::vector<Val>;
  ps::KVWorker<Val> worker(app, 0);
  const Keys keys = Spread(50);
  std::atomic<int> callbacks{0};
  std::vector<std::thread> threads(3);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      Ints timestamps(20);
      for (int& each : timestamps)
        each = worker.Push(keys, Vals(50, 1), {}, 0, [&] { ++callbacks; });
      for (const int each : timestamps) worker.Wait(each);
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK_EQ(callbacks, 60);
  Office().Barrier(0, ps::kWorkerGroup);
  CHECK(Pulled(worker, keys) == Vals(50, static_cast<Val>(60 * ps::NumWorkers())));

  const Key own = ps::MyRank() + 1;
  const Keys messy = {ps::kMaxKey + 1 - own, 100 + own, ps::kMaxKey / 2 + own, 100 + own};
  worker.Push(messy, {1, 2, 3, 4});
  Vals sums;
  Ints lens;
  worker.Wait(worker.PushPull(messy, {10, 20, 30, 40}, &sums, &lens));
  CHECK(sums == (Vals{11, 66, 33, 66}) && lens == Ints(4, 1));
  ps::SArray<Val> in_place(Vals{5});
  worker.Wait(worker.ZPushPull({messy[0]}, in_place, &in_place));
  CHECK_EQ(in_place[0], 16);
  worker.Wait(worker.Pull({}, &(sums = {}), nullptr, 0, [&] { ++callbacks; }));
  CHECK_EQ(callbacks, 61);

  CheckThrows("3 values, which 2 keys", [&] { worker.Push({1, 2}, {1, 2, 3}); });
  CheckThrows("2 keys but 1 lens", [&] { worker.Push({1, 2}, {1, 2}, {2}); });
  CheckThrows("add up to 3", [&] { worker.Push({1, 2}, {1, 2}, {2, 1}); });
  CheckThrows("the length -1", [&] { worker.Push({1, 2}, {1, 2}, {3, -1}); });

  // Each server has a value of its own for a key that a slicer sends it.
  std::size_t target = 0;
  worker.set_slicer([&](const ps::KVPairs<Val>& send, const std::vector<ps::Range>& ranges,
                        typename ps::KVWorker<Val>::SlicedKVs* sliced) {
    sliced->resize(ranges.size());
    (*sliced)[target] = {true, send};
  });
  const Keys ends = {ps::kMaxKey - 1000 - own, 1000 + own};
  for (target = 0; target < 2; ++target) worker.Push(ends, {Val(target + 1), Val(target + 3)});
  for (target = 0; target < 2; ++target) {
    CHECK(Pulled(worker, ends) == (Vals{Val(target + 1), Val(target + 3)}));
  }
}

void Sums() {
  Serve<float>(0, ps::KVServerDefaultHandle<float>());
  ps::Start(0);
  Serve<double>(1, ps::KVServerDefaultHandle<double>());
  ps::KVServerDefaultHandle<float> preloaded;
  preloaded.store[3] = 7;
  Serve<float>(2, preloaded);
  if (ps::IsWorker()) {
    CheckSums<float>(0);
    CheckSums<double>(1);
    ps::KVWorker<float> table(0, 0), handler(2, 0);
    CHECK(Pulled(handler, {3}) == Floats{7});
    CheckThrows("exactly 1 for each key", [&] { table.Push({1}, {1, 2}); });
    CheckThrows("NaN", [&] { table.Push({1}, {std::numeric_limits<float>::quiet_NaN()}); });
    CheckThrows("take floats", [&] { ps::KVWorker<int>(0, 1).Push({1}, {1}); });
    CheckThrows("already", [] { ps::SimpleApp(0, 0); });
  }
  ps::Finalize(0, true);
}

struct alignas(16) Point {
  int x, y;
};

// Keeps each key's values as they were pushed, in place.
template <typename Val>
struct Assigner {
  void operator()(const KVMeta& request, const ps::KVPairs<Val>& pairs, ps::KVServer<Val>* server) {
    CHECK_EQ(request.cmd, 42);
    CHECK(std::is_sorted(pairs.keys.begin(), pairs.keys.end()));
    const ps::Range range = Office().GetServerKeyRanges()[ps::MyRank()];
    ps::KVPairs<Val> response;
    response.keys = pairs.keys;
    for (std::size_t i = 0, at = 0; i < pairs.keys.size(); ++i) {
      CHECK(pairs.keys[i] >= range.begin() && pairs.keys[i] < range.end());
      ps::SArray<Val>& row = rows[pairs.keys[i]];
      if (request.push) row = pairs.vals.segment(at, at + pairs.lens[i]);
      at += row.size();
      if (!request.pull) continue;
      response.vals.append(row);
      response.lens.push_back(static_cast<int>(row.size()));
    }
    server->Response(request, response);
  }

  std::map<Key, ps::SArray<Val>> rows;
};

void Lengths() {
  ps::Start();
  Serve<Point>(3, Assigner<Point>());
  Serve<int>(4, Assigner<int>());
  if (ps::IsWorker()) {
    ps::KVWorker<Point> points(3);
    const Key far = ps::kMaxKey - 99;
    points.Push({far, 2, 1}, {{1, 2}, {3, 4}, {5, 6}}, {2, 0, 1}, 42);
    std::vector<Point> got;
    Ints lens;
    points.Wait(points.Pull({1, far, 2, 1}, &got, &lens, 42));
    CHECK(lens == (Ints{1, 2, 0, 1}) && got.size() == 4);
    CHECK(got[0].x == 5 && got[1].y == 2 && got[2].x == 3 && got[3].y == 6);

    // One value is over the limit of a frame, and the others are kept in shared memory.
    ps::KVWorker<int> numbers(4);
    const Ints sizes = {9 << 20, 1 << 20, 3};
    const Keys keys = {1, far - 1, far};
    Ints vals(sizes[0] + sizes[1] + sizes[2]);
    std::iota(vals.begin(), vals.end(), 0);
    numbers.ZPush(ps::SArray<Key>(keys), {vals.data(), vals.size()}, ps::SArray<int>(sizes), 42);
    ps::SArray<int> back;
    numbers.Wait(numbers.ZPull(ps::SArray<Key>(keys), &back, nullptr, 42));
    CHECK(std::equal(vals.begin(), vals.end(), back.begin(), back.end()));
  }
  ps::Finalize();
}

// Answers no push until every worker has made one, and then does so from another thread.
void HeldReplies() {
  std::vector<KVMeta> held;
  std::vector<std::thread> responders;
  float sum = 0;
  ps::Start(0);
  Serve<float>(
      0, [&](const KVMeta& request, const ps::KVPairs<float>& pairs, ps::KVServer<float>* server) {
        CHECK(request.push && request.pull && request.sender % 2 == 1);
        sum += pairs.vals[0];
        held.push_back(request);
        if (static_cast<int>(held.size()) < ps::NumWorkers()) return;
        const ps::KVPairs<float> response{pairs.keys, {sum}};
        responders.emplace_back([server, response, requests = std::move(held)] {
          for (const KVMeta& each : requests) server->Response(each, response);
        });
        responders.back().join();
        held.clear();
      });
  if (ps::IsWorker()) {
    ps::KVWorker<float> worker(0, 0);
    for (int round = 1; round <= 5; ++round) {
      Floats total;
      worker.Wait(worker.PushPull({1}, {static_cast<float>(ps::MyRank() + 1)}, &total));
      CHECK(total == Floats{static_cast<float>(6 * round)});
    }
  }
  ps::Finalize(0);
}

// The handle is held up by the first push until the rest have arrived.
void Priorities() {
  ps::Start(0);
  std::promise<void> release;
  Ints order;
  Serve<int>(0, [&](const KVMeta& request, const ps::KVPairs<int>&, ps::KVServer<int>* server) {
    server->Response(request);
    if (order.empty()) release.get_future().wait();
    order.push_back(request.cmd);
  });
  {
    ps::SimpleApp signal(1, 1);
    signal.set_request_handle([&](const ps::SimpleData& request, ps::SimpleApp* app) {
      release.set_value();
      app->Response(request);
    });
    if (ps::IsWorker()) {
      ps::KVWorker<int> worker(0, 0);
      worker.Wait(worker.Push({1}, {1}));
      int cmd = 0;
      for (const int priority : {1, 3, 1, 2}) worker.Push({1}, {1}, {}, ++cmd, nullptr, priority);
      signal.Wait(signal.Request(0, "", ps::kServerGroup));
    }
    ps::Finalize(0);
  }
  CHECK(!ps::IsServer() || order == (Ints{0, 2, 4, 1, 3}));
}

void Messages() {
  CheckThrows("no rank before", [] { ps::MyRank(); });
  ps::SimpleApp early(0, 0);
  CheckThrows("between ps::Start", [&] { early.Request(0, "", ps::kScheduler); });
  int requests = 0;
  std::vector<int> responders;
  early.set_request_handle([&](const ps::SimpleData& request, ps::SimpleApp* app) {
    ++requests;
    if (request.head == 1) app->Response(request, request.body + std::to_string(request.sender));
  });
  // A process can take part in one job after another.
  for (int job = 1; job <= 2; ++job) {
    ps::StartAsync(0);
    const int self = ps::IsScheduler() ? ps::kScheduler
                     : ps::IsServer()  ? ps::Postoffice::ServerRankToID(ps::MyRank())
                                       : ps::Postoffice::WorkerRankToID(ps::MyRank());
    const std::string body("a\0b", 3);
    responders.clear();
    early.set_response_handle([&](const ps::SimpleData& response, ps::SimpleApp* app) {
      CHECK(response.head == 1 && response.body == body + std::to_string(self));
      CheckThrows("never end", [&] { app->Wait(response.timestamp); });
      responders.push_back(response.sender);
    });
    early.Wait(early.Request(1, body, kEveryone));
    std::sort(responders.begin(), responders.end());
    CHECK(responders == (Ints{1, 8, 9, 10, 11}));
    CheckThrows("no node or group", [&] { early.Request(1, "", 12); });

    // The scheduler's request is made before the others' apps exist, and gets the default response.
    std::unique_ptr<ps::SimpleApp> late;
    if (ps::IsScheduler()) late.reset(new ps::SimpleApp(7));
    const int timestamp = late ? late->Request(0, "", ps::kWorkerGroup + ps::kServerGroup) : 0;
    Office().Barrier(kEveryone);
    late ? late->Wait(timestamp) : late.reset(new ps::SimpleApp(7));
    Office().Barrier(kEveryone);
    if (ps::IsServer()) CheckThrows("cannot wait", [] { Office().Barrier(0, ps::kWorkerGroup); });

    // Nobody waits for this one or answers it.
    const int unanswered = early.Request(2, "", kEveryone);
    ps::Finalize(0);
    CHECK_EQ(requests, 10 * job);
    CheckThrows("without answering", [&] { early.Wait(unanswered); });
  }
}

// One process takes two workers' places.
void Customers() {
  const auto run = [](int customer) {
    ps::Start(customer);
    Serve<int>(0, ps::KVServerDefaultHandle<int>());
    if (ps::IsWorker()) {
      ps::KVWorker<int> worker(0, customer);
      worker.Wait(worker.Push({1}, {customer + 1}));
      Office().Barrier(customer, ps::kWorkerGroup);
      CHECK(Pulled(worker, {1}) == Ints{3});
    }
    ps::Finalize(customer);
  };
  std::future<void> second =
      ps::IsWorker() ? std::async(std::launch::async, run, 1) : std::async([] {});
  run(0);
  second.get();
}

// Pushes until the test's line comes, and then some more.
template <typename Handle>
void Outlast(Handle handle, float change) {
  ps::Start(0);
  Serve<float>(0, handle);
  Office().Barrier(kEveryone);
  if (ps::IsWorker()) {
    ps::KVWorker<float> worker(0, 0);
    Keys keys = Spread(100);
    for (Key& key : keys) key += ps::MyRank();
    int pushes = 0;
    const auto push = [&] {
      worker.Push(keys, Floats(100, 1));
      worker.Wait(worker.Push(keys, Floats(100, 1)));
      pushes += 2;
    };
    push();
    std::future<void> cue = std::async(std::launch::async, AwaitCue);
    while (cue.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) push();
    push();
    CHECK(Pulled(worker, keys) == Floats(100, change * static_cast<float>(pushes)));
    worker.Wait(worker.Request(0, "", ps::kServerGroup));
    std::cout << "dead servers: " << Office().GetDeadNodes().size() << std::endl;
  } else {
    AwaitCue();
  }
  ps::Finalize(0);
}

// The worker makes one pull, on which `handle` or the worker's own array goes wrong.
void PullWrongly(const ps::KVServer<int>::ReqHandle& handle, int app, Ints room) {
  ps::Start(0);
  Serve<int>(0, handle);
  if (ps::IsWorker()) {
    ps::KVWorker<int> worker(app, 0);
    worker.Wait(worker.Pull({1, 2}, &room));
  }
  ps::Finalize(0);
}

}  // namespace

int main(int /*argc*/, char** argv) try {
  const ps::KVServerDefaultHandle<int> sums;
  ps::KVServerDefaultHandle<float> own;
  const ps::KVServerUpdater plugin("clipped_momentum",
                                   {{"lr", 2}, {"momentum", 0}, {"clip", 0.25}});
  const std::map<std::string, std::function<void()>> programs = {
      {"sums", Sums},
      {"lengths", Lengths},
      {"held_replies", HeldReplies},
      {"priorities", Priorities},
      {"messages", Messages},
      {"customers", Customers},
      {"default_handle", [] { Outlast(ps::KVServerDefaultHandle<float>(), 1); }},
      {"own_handle", [&] { Outlast(std::ref(own), 1); }},
      {"plugin", [&] { Outlast(plugin, -0.5); }},
      {"absent_updater", [] { Outlast(ps::KVServerUpdater("absent"), 0); }},
      {"wrong_room", [&] { PullWrongly(sums, 0, Ints(3)); }},
      {"wrong_app", [&] { PullWrongly(sums, 9, {}); }},
      {"failing_handle", [] { PullWrongly([](auto&&...) { LOG(FATAL) << "no luck"; }, 0, {}); }},
      {"early_finalize", [] { ps::Start(0), ps::Finalize(0, !ps::IsWorker()); }},
  };
  programs.at(argv[1])();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 3;
}
