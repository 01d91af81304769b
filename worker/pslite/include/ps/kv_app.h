#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <vector>

#include <ps/simple_app.h>

namespace ps {
namespace internal {

template <typename Val>
RawPairs AsRaw(const KVPairs<Val>& pairs) {
  return {pairs.keys, SArray<char>(pairs.vals), pairs.lens, pairs.priority};
}

template <typename Val>
KVPairs<Val> AsTyped(const RawPairs& raw) {
  KVPairs<Val> pairs{raw.keys, {}, raw.lens, raw.priority};
  if (reinterpret_cast<std::uintptr_t>(raw.vals.data()) % alignof(Val) == 0) {
    pairs.vals = raw.vals;
  } else {
    pairs.vals.resize(raw.vals.size() / sizeof(Val));
    std::memcpy(static_cast<void*>(pairs.vals.data()), raw.vals.data(), raw.vals.size());
  }
  return pairs;
}

// An empty array is given the right size, and any other must have it.
template <typename Array>
std::function<void*(std::size_t)> RoomIn(Array* array, const char* name) {
  if (array == nullptr) return nullptr;
  return [array, name](std::size_t count) -> void* {
    if (array->empty()) array->resize(count);
    if (array->size() == count) return array->data();
    throw dmlc::Error("a pull got " + std::to_string(count) + " " + name +
                      ", but was given room for " + std::to_string(array->size()) +
                      "; give it an empty array, or one of the right size");
  };
}

}  // namespace internal

// Pushes to and pulls from the KVServers of its app. Thread-safe.
//
// Each call returns a timestamp for Wait. Its callback runs before that Wait returns, on the
// app's thread. A pull's arrays must live until then. Keys may be in any order, and repeated: a
// server gets its share sorted, and results come in the order asked. Among calls that wait for a
// connection or for a handler, a higher priority goes first, and equal ones keep their order.
template <typename Val>
class KVWorker : public SimpleApp {
  static_assert(std::is_trivially_copyable<Val>::value, "values travel as their bytes");

 public:
  using Callback = std::function<void()>;
  using SlicedKVs = std::vector<std::pair<bool, KVPairs<Val>>>;
  // Fills `sliced` with an entry for each server: whether to send it a request, and the pairs.
  using Slicer = std::function<void(const KVPairs<Val>& send, const std::vector<Range>& ranges,
                                    SlicedKVs* sliced)>;
  using SimpleApp::obj_;

  KVWorker(int app_id, int customer_id) : SimpleApp(app_id, customer_id) {}
  explicit KVWorker(int app_id) : SimpleApp(app_id) {}
  ~KVWorker() override { obj_->Stop(); }

  // These three copy their keys and values.
  int Push(const std::vector<Key>& keys, const std::vector<Val>& vals,
           const std::vector<int>& lens = {}, int cmd = 0, const Callback& cb = nullptr,
           int priority = 0) {
    return ZPush(SArray<Key>(keys), SArray<Val>(vals), SArray<int>(lens), cmd, cb, priority);
  }
  int Pull(const std::vector<Key>& keys, std::vector<Val>* vals, std::vector<int>* lens = nullptr,
           int cmd = 0, const Callback& cb = nullptr, int priority = 0) {
    return Fetch(false, {SArray<Key>(keys), {}, {}, priority}, vals, lens, cmd, cb);
  }
  // `lens` gives the lengths of what is pushed, and gets those of what is pulled.
  int PushPull(const std::vector<Key>& keys, const std::vector<Val>& vals, std::vector<Val>* outs,
               std::vector<int>* lens = nullptr, int cmd = 0, const Callback& cb = nullptr,
               int priority = 0) {
    const SArray<int> pushed = lens != nullptr ? SArray<int>(*lens) : SArray<int>();
    return Fetch(true, {SArray<Key>(keys), SArray<Val>(vals), pushed, priority}, outs, lens, cmd,
                 cb);
  }

  // These three do not, so their arrays must not change until the call is done.
  int ZPush(const SArray<Key>& keys, const SArray<Val>& vals, const SArray<int>& lens = {},
            int cmd = 0, const Callback& cb = nullptr, int priority = 0) {
    return obj_->Request(NewCall(true, {keys, vals, lens, priority}, cmd, cb));
  }
  int ZPull(const SArray<Key>& keys, SArray<Val>* vals, SArray<int>* lens = nullptr, int cmd = 0,
            const Callback& cb = nullptr, int priority = 0) {
    return Fetch(false, {keys, {}, {}, priority}, vals, lens, cmd, cb);
  }
  int ZPushPull(const SArray<Key>& keys, const SArray<Val>& vals, SArray<Val>* outs,
                SArray<int>* lens = nullptr, int cmd = 0, const Callback& cb = nullptr,
                int priority = 0) {
    return Fetch(true, {keys, vals, lens != nullptr ? *lens : SArray<int>(), priority}, outs, lens,
                 cmd, cb);
  }

  // Not while another thread makes a call.
  void set_slicer(const Slicer& slicer) {
    CHECK(slicer) << "the slicer is empty";
    slicer_ = slicer;
  }

 private:
  internal::RawCall NewCall(bool push, const KVPairs<Val>& pairs, int cmd, const Callback& cb) {
    internal::RawCall call;
    call.push = push;
    call.cmd = cmd;
    call.value_size = sizeof(Val);
    call.floats = std::is_same<Val, float>::value;
    call.pairs = internal::AsRaw(pairs);
    call.callback = cb;
    if (!slicer_) return call;
    call.slicer = [this](const internal::RawPairs& all, const std::vector<Range>& ranges) {
      SlicedKVs sliced;
      slicer_(internal::AsTyped<Val>(all), ranges, &sliced);
      internal::RawSlices raw;
      raw.reserve(sliced.size());
      for (const auto& slice : sliced) raw.emplace_back(slice.first, internal::AsRaw(slice.second));
      return raw;
    };
    return call;
  }

  template <typename Vals, typename Lens>
  int Fetch(bool push, const KVPairs<Val>& pairs, Vals* vals, Lens* lens, int cmd,
            const Callback& cb) {
    internal::RawCall call = NewCall(push, pairs, cmd, cb);
    call.pull = true;
    call.room_for_vals = internal::RoomIn(CHECK_NOTNULL(vals), "values");
    call.room_for_lens = internal::RoomIn(lens, "lengths");
    return obj_->Request(std::move(call));
  }

  Slicer slicer_;
};

template <typename Val>
class KVServer;

// Adds up one value for each key. If all servers give a KVServer<float> one of these with an empty
// `store`, the values lie in a replicated table instead.
template <typename Val>
struct KVServerDefaultHandle {
  void operator()(const KVMeta& request, const KVPairs<Val>& pairs, KVServer<Val>* server) {
    const std::size_t count = pairs.keys.size();
    if (request.push) {
      CHECK(pairs.vals.size() == count) << "the default handle takes one value for each key";
      for (std::size_t i = 0; i < count; ++i) store[pairs.keys[i]] += pairs.vals[i];
    }
    KVPairs<Val> response;
    if (request.pull) {
      response.keys = pairs.keys;
      response.vals.reserve(count);
      for (const Key key : pairs.keys) response.vals.push_back(store[key]);
    }
    server->Response(request, response);
  }

  std::unordered_map<Key, Val> store;
};

// Chainring's own addition. In place of a handle, it puts an app's values in a replicated table
// with `dim` floats for each key, and an updater that is built in or from CHAINRING_PLUGIN.
struct KVServerUpdater {
  explicit KVServerUpdater(std::string name, std::map<std::string, double> settings = {},
                           int dim = 1)
      : rule{std::move(name), std::move(settings), dim} {}

  void operator()(const KVMeta&, const KVPairs<float>&, KVServer<float>*) const {
    LOG(FATAL) << "every server must give this app the same KVServerUpdater";
  }

  internal::TableRule rule;
};

// Answers the KVWorkers of its app. Their requests wait until it has a handle. Two of its methods
// hide those of SimpleApp, which a cast reaches.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Woverloaded-virtual"
template <typename Val>
class KVServer : public SimpleApp {
  static_assert(std::is_trivially_copyable<Val>::value, "values travel as their bytes");

 public:
  using ReqHandle =
      std::function<void(const KVMeta& request, const KVPairs<Val>& pairs, KVServer* server)>;

  explicit KVServer(int app_id) : SimpleApp(app_id) {}
  ~KVServer() override { obj_->Stop(); }

  // The handle may keep the request and its arrays. An exception that it throws ends the job.
  void set_request_handle(const ReqHandle& handle) {
    CHECK(handle) << "the handle is empty";
    const internal::TableRule sum{"sum", {}, 1};
    const internal::TableRule* rule = nullptr;
    if (const auto* plain = handle.template target<KVServerDefaultHandle<float>>()) {
      if (plain->store.empty()) rule = &sum;
    } else if (const auto* updater = handle.template target<KVServerUpdater>()) {
      rule = &updater->rule;
    }
    obj_->HandlePairs(
        [this, handle](const KVMeta& request, const internal::RawPairs& pairs) {
          handle(request, internal::AsTyped<Val>(pairs), this);
        },
        sizeof(Val), rule);
  }

  // Any thread may respond, at any time. The arrays are read later, and are not copied first.
  void Response(const KVMeta& request, const KVPairs<Val>& pairs = KVPairs<Val>()) {
    obj_->Respond(request, internal::AsRaw(pairs), sizeof(Val));
  }
};
#pragma GCC diagnostic pop

}  // namespace ps
