#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#include "worker/pslite/pairs.h"

namespace cr::pslite {

// The state behind a ps::Customer: its requests under way, its handlers, and the thread that runs
// those. It sends nothing but the default response. Thread-safe.
class App : public std::enable_shared_from_this<App> {
 public:
  using SimpleHandler = ps::Customer::SimpleHandler;
  using PairsHandler = ps::Customer::PairsHandler;
  // Stands for the node that answers a call on a table.
  static constexpr int kTable = 0;

  // `fail` starts to end the job. Any thread may call it.
  App(int app_id, int customer_id, int first_timestamp, SimpleHandler default_handler,
      std::function<void(const std::string&)> fail);
  void Start();
  // Returns the next timestamp.
  int Stop();

  int id() const { return id_; }
  int customer() const { return customer_; }

  void HandleRequests(SimpleHandler handler);
  void HandleResponses(SimpleHandler handler);
  void HandlePairs(PairsHandler handler, std::size_t value_size);
  bool handles_pairs() const;
  // The program has gone on without setting a request handle, so requests need not wait for one.
  void SettleHandlers();

  // These note a request to `nodes`, which may repeat, and return its timestamp.
  int Expect(const std::vector<int>& nodes, int head);
  int Expect(const std::vector<int>& nodes, RawCall call);
  void Wait(int timestamp);
  // Returns once the requests and responses that have arrived are handled.
  void Drain();

  // These do not wait.
  void OnRequest(int sender, const Message& message);
  void OnResponse(int sender, const Message& message);
  void OnRows(int timestamp, int sender, RawPairs rows);
  void OnGone(int node, bool died);

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct Request {
    bool simple = false;
    int head = 0;
    RawCall call;
    std::vector<int> awaited;
    std::size_t unhandled = 0;               // Of a simple request's responses.
    std::multimap<int, RawPairs> responses;  // By node, and so by range.
    bool waited_for = false;
    std::string failure;  // Set if it can never end.
  };

  int Add(Request request);
  Request* TakeAwaited(int timestamp, int sender, bool simple);
  void EnqueueResponse(ps::SimpleData response);
  void Complete(Lock& lock, int timestamp, Request& request);
  void End(int timestamp);
  void Enqueue(int priority, std::function<void()> task);
  void Run();
  bool OnOwnThread() const { return std::this_thread::get_id() == thread_id_; }

  const int id_;
  const int customer_;
  const std::function<void(const std::string&)> fail_;
  const std::chrono::steady_clock::time_point built_at_ = std::chrono::steady_clock::now();

  mutable std::mutex mutex_;
  std::condition_variable work_;      // The app's thread waits for this.
  std::condition_variable progress_;  // All others wait for this.
  // A task keeps its handler alive, since the program may replace that meanwhile.
  std::shared_ptr<const SimpleHandler> request_handler_;
  std::shared_ptr<const SimpleHandler> response_handler_;
  std::shared_ptr<const PairsHandler> pairs_handler_;
  std::size_t value_size_ = 1;
  bool settled_ = false;
  std::unordered_map<int, Request> requests_;
  int next_timestamp_;
  std::multimap<int, std::function<void()>, std::greater<>> tasks_;  // By priority, then in order.
  int running_ = 0;  // The tasks that are running, on any thread.
  int awaiting_idle_ = 0;
  bool stopped_ = false;
  std::thread thread_;
  std::thread::id thread_id_;
};

}  // namespace cr::pslite
