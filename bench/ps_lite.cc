// Runs a workload on ps-lite's API, with one worker, one server and its scheduler. It is built
// twice: with ps-lite, and relinked with our library.
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <numeric>
#include <string>

#include <ps/ps.h>

#include "bench/baseline.h"
#include "bench/hashed_rows.h"

namespace cr::bench {
namespace {

// A request's `cmd` is the table's dim, or this for a piece of the dense vector.
constexpr int kDensePiece = 0;
// Each piece has a key and a message of its own, so that it is applied while it is still in cache.
constexpr std::size_t kPieceFloats = 1 << 18;

// ps-lite sends it without a copy, and never writes to it.
template <typename T>
ps::SArray<T> View(std::span<const T> items) {
  return ps::SArray<T>(const_cast<T*>(items.data()), items.size());
}

void Start(const char* role, const sockaddr_in& scheduler) {
  const std::pair<const char*, std::string> settings[] = {
      {"DMLC_ROLE", role},
      {"DMLC_NUM_WORKER", "1"},
      {"DMLC_NUM_SERVER", "1"},
      {"DMLC_NODE_HOST", "127.0.0.1"},
      {"DMLC_PS_ROOT_URI", "127.0.0.1"},
      {"DMLC_PS_ROOT_PORT", std::to_string(ntohs(scheduler.sin_port))},
      {"DMLC_LOCAL", "0"},
      {"DMLC_USE_KUBERNETES", "0"}};
  for (const auto& [name, value] : settings) setenv(name, value.c_str(), 1);
  unsetenv("PORT");
  ps::Start(0);
}

class Handler {
 public:
  ps::KVPairs<float> Answer(const ps::KVMeta& meta, const ps::KVPairs<float>& request) {
    const std::span<const Key> keys(request.keys.data(), request.keys.size());
    ps::KVPairs<float> reply;
    if (meta.pull) reply.keys = request.keys;
    if (meta.cmd == kDensePiece) {
      ps::SArray<float>& piece = pieces_[keys.front()];
      if (piece.empty()) piece.resize(request.vals.size());
      if (meta.push) Descend({piece.data(), piece.size()}, request.vals.data());
      // It is sent in place, so a pull may show part of a later push.
      if (meta.pull) reply.vals = piece;
    } else if (meta.push) {
      rows_.Push(keys, meta.cmd, request.vals.data());
    } else {
      const std::size_t floats = keys.size() * meta.cmd;
      reply.vals = ps::SArray<float>(new float[floats], floats, /*deletable=*/true);
      rows_.Pull(keys, meta.cmd, reply.vals.data());
    }
    return reply;
  }

 private:
  HashedRows rows_;
  absl::flat_hash_map<Key, ps::SArray<float>> pieces_;
};

void Serve(const sockaddr_in& scheduler) {
  Start("server", scheduler);
  Handler handler;
  ps::KVServer<float> server(0);
  server.set_request_handle(
      [&](const ps::KVMeta& meta, const ps::KVPairs<float>& request, ps::KVServer<float>*) {
        server.Response(meta, handler.Answer(meta, request));
      });
  ps::Postoffice::Get()->Barrier(0, ps::kServerGroup + ps::kWorkerGroup);
  ps::Finalize(0);
}

class PsLiteStore final : public Store {
 public:
  PsLiteStore(const Workload& workload, std::uint32_t in_flight)
      : dim_(static_cast<int>(workload.dim())),
        piece_keys_(workload.rows() / kPieceFloats + 1),
        slots_(in_flight) {
    std::iota(piece_keys_.begin(), piece_keys_.end(), 0);
  }

  void StartPull(std::size_t number, const Batch& batch) override {
    Slot& slot = slots_[number];
    slot.rows.resize(batch.values.size());
    ForEachMessage({batch.keys, slot.rows}, [&](const Batch& message, int cmd) {
      ps::SArray<float>& out = slot.outs.emplace_back(View(message.values));
      slot.requests.push_back(worker_.ZPull(View(message.keys), &out, nullptr, cmd));
    });
  }

  void StartPush(std::size_t number, const Batch& batch) override {
    ForEachMessage(batch, [&](const Batch& message, int cmd) {
      slots_[number].requests.push_back(
          worker_.ZPush(View(message.keys), View(message.values), {}, cmd));
    });
  }

  std::span<const float> Wait(std::size_t number) override {
    Slot& slot = slots_[number];
    // The last first, so that this thread does not wake to take each in turn.
    for (; !slot.requests.empty(); slot.requests.pop_back()) worker_.Wait(slot.requests.back());
    slot.outs.clear();
    return slot.rows;
  }

 private:
  struct Slot {
    std::vector<int> requests;
    std::vector<float> rows;
    std::deque<ps::SArray<float>> outs;  // Views of `rows`, whose addresses ps-lite holds.
  };

  template <typename Send>
  void ForEachMessage(const Batch& batch, const Send& send) const {
    if (!batch.keys.empty()) return send(batch, dim_);
    for (std::size_t first = 0; first < batch.values.size(); first += kPieceFloats) {
      const std::size_t size = std::min(kPieceFloats, batch.values.size() - first);
      send({{&piece_keys_[first / kPieceFloats], 1}, batch.values.subspan(first, size)},
           kDensePiece);
    }
  }

  const int dim_;
  std::vector<Key> piece_keys_;
  std::vector<Slot> slots_;
  ps::KVWorker<float> worker_{0, 0};
};

void Measure(const Arguments& arguments) {
  sockaddr_in address;
  close(BindLoopback(address));
  const Child scheduler([&] {
    Start("scheduler", address);
    ps::Finalize(0);
  });
  const Child server([&] { Serve(address); });
  const Workload workload(arguments.kind, arguments.keys, KeyOrder::kAscending);
  Start("worker", address);
  // Or a request could reach the server before its handler is set.
  ps::Postoffice::Get()->Barrier(0, ps::kServerGroup + ps::kWorkerGroup);
  {
    PsLiteStore store(workload, arguments.in_flight);
    const std::atomic<bool> stop = false;
    Run run(workload, store, arguments.in_flight, stop);
    TimeOnCue(run, arguments, server.pid());
    run.Check();
  }
  ps::Finalize(0);
}

}  // namespace
}  // namespace cr::bench

int main(int argc, char** argv) {
  // After a failure ps-lite's threads are still running, and its static destructors would abort.
  std::_Exit(cr::bench::BaselineMain(argc, argv, cr::bench::Measure));
}
