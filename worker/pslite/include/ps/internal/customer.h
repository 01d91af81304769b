#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <ps/sarray.h>

namespace cr {
namespace pslite {
class App;
}
}  // namespace cr

namespace ps {

// A request of a SimpleApp, or its response.
struct SimpleData {
  int head;
  std::string body;
  int sender;  // A node's id.
  int timestamp;
  int customer_id;  // That of the app which made the request.
};

// What a server needs to answer a push or a pull. A PushPull is both.
struct KVMeta {
  int cmd;
  bool push;
  bool pull;
  int sender;
  int timestamp;
  int customer_id;
};

// Key i has lens[i] values. With no lens, all keys have equally many.
template <typename Val>
struct KVPairs {
  SArray<Key> keys;
  SArray<Val> vals;
  SArray<int> lens;
  int priority = 0;
};

// The templates pass values to the library as bytes. Programs have no use for these types.
namespace internal {

using RawPairs = KVPairs<char>;
using RawSlices = std::vector<std::pair<bool, RawPairs>>;  // By server: whether to send, and what.

struct RawCall {
  bool push = false;
  bool pull = false;
  int cmd = 0;
  std::size_t value_size = 1;
  bool floats = false;
  RawPairs pairs;
  std::function<RawSlices(const RawPairs&, const std::vector<Range>&)> slicer;  // May be empty.
  // These return room for a pull's results, given their count. The second may be empty.
  std::function<void*(std::size_t)> room_for_vals;
  std::function<void*(std::size_t)> room_for_lens;
  std::function<void()> callback;
};

struct TableRule {
  std::string updater;
  std::map<std::string, double> settings;
  int dim;
};

}  // namespace internal

// One app's end of the job's messages. It has a thread, which runs the app's handlers and
// callbacks one at a time.
class Customer {
 public:
  using SimpleHandler = std::function<void(const SimpleData&)>;
  using PairsHandler = std::function<void(const KVMeta&, const internal::RawPairs&)>;

  Customer(int app_id, int customer_id);
  Customer(const Customer&) = delete;
  Customer& operator=(const Customer&) = delete;
  ~Customer();

  int app_id() const;
  int customer_id() const;
  void WaitRequest(int timestamp);

  // The rest is for SimpleApp and its subclasses.
  int Request(int head, const std::string& body, int node_id);
  int Request(internal::RawCall call);
  void Respond(const SimpleData& request, const std::string& body);
  void Respond(const KVMeta& request, const internal::RawPairs& pairs, std::size_t value_size);
  void HandleRequests(SimpleHandler handler);
  void HandleResponses(SimpleHandler handler);
  // With a `rule`, a table does the handler's work if every server gives that rule.
  void HandlePairs(PairsHandler handler, std::size_t value_size, const internal::TableRule* rule);
  // Waits for the handler or callback that is running, and runs no more.
  void Stop();

 private:
  std::shared_ptr<cr::pslite::App> app_;
};

}  // namespace ps
