#include "worker/pslite/app.h"

#include <algorithm>
#include <limits>

#include "worker/api/driver.h"
#include "worker/pslite/nodes.h"

namespace cr::pslite {
namespace {

// A program sets its handle right after it builds an app, and a request may come in between.
constexpr std::chrono::seconds kHandleGrace{2};
// A request that awaits this node never ends.
constexpr int kNobody = -1;

}  // namespace

App::App(int app_id, int customer_id, int first_timestamp, SimpleHandler default_handler,
         std::function<void(const std::string&)> fail)
    : id_(app_id),
      customer_(customer_id),
      fail_(std::move(fail)),
      request_handler_(std::make_shared<SimpleHandler>(std::move(default_handler))),
      next_timestamp_(first_timestamp) {}

void App::Start() {
  const Lock lock(mutex_);
  thread_ = worker::StartThread("chainring-app", [self = shared_from_this()] { self->Run(); });
  thread_id_ = thread_.get_id();
}

int App::Stop() {
  Lock lock(mutex_);
  if (std::exchange(stopped_, true)) return next_timestamp_;
  work_.notify_all();
  ++awaiting_idle_;
  progress_.wait(lock, [&] { return running_ == (OnOwnThread() ? 1 : 0); });
  const int next = next_timestamp_;
  lock.unlock();
  OnOwnThread() ? thread_.detach() : thread_.join();
  return next;
}

void App::HandleRequests(SimpleHandler handler) {
  const auto shared = std::make_shared<SimpleHandler>(std::move(handler));
  const Lock lock(mutex_);
  request_handler_ = shared;
  settled_ = true;
  work_.notify_all();
}

void App::HandleResponses(SimpleHandler handler) {
  const auto shared = std::make_shared<SimpleHandler>(std::move(handler));
  const Lock lock(mutex_);
  response_handler_ = shared;
}

void App::HandlePairs(PairsHandler handler, std::size_t value_size) {
  const auto shared = std::make_shared<PairsHandler>(std::move(handler));
  const Lock lock(mutex_);
  pairs_handler_ = shared;
  value_size_ = value_size;
}

bool App::handles_pairs() const {
  const Lock lock(mutex_);
  return pairs_handler_ != nullptr;
}

void App::SettleHandlers() {
  const Lock lock(mutex_);
  if (!std::exchange(settled_, true)) work_.notify_all();
}

int App::Add(Request request) {
  const int timestamp = next_timestamp_;
  next_timestamp_ = timestamp == std::numeric_limits<int>::max() ? 0 : timestamp + 1;
  requests_[timestamp] = std::move(request);
  return timestamp;
}

int App::Expect(const std::vector<int>& nodes, int head) {
  const Lock lock(mutex_);
  return Add({.simple = true, .head = head, .awaited = nodes, .unhandled = nodes.size()});
}

int App::Expect(const std::vector<int>& nodes, RawCall call) {
  Lock lock(mutex_);
  const int timestamp = Add({.call = std::move(call), .awaited = nodes});
  if (nodes.empty()) Complete(lock, timestamp, requests_.at(timestamp));
  return timestamp;
}

void App::Wait(int timestamp) {
  Lock lock(mutex_);
  if (!std::exchange(settled_, true)) work_.notify_all();
  for (auto found = requests_.find(timestamp); found != requests_.end();
       found = requests_.find(timestamp)) {
    if (!found->second.failure.empty()) throw dmlc::Error(found->second.failure);
    if (OnOwnThread()) {
      throw Mistake("a handle or a callback of app {} waits for that app, which would never end",
                    id_);
    }
    found->second.waited_for = true;
    progress_.wait(lock);
  }
}

void App::Drain() {
  Lock lock(mutex_);
  if (OnOwnThread()) return;
  ++awaiting_idle_;
  progress_.wait(lock, [&] { return stopped_ || (tasks_.empty() && running_ == 0); });
  --awaiting_idle_;
}

void App::OnRequest(int sender, const Message& message) {
  const Header& header = message.header;
  const Lock lock(mutex_);
  if (header.kind == Kind::kRequest) {
    const ps::SimpleData request{header.head, std::string(message.text()), sender, header.timestamp,
                                 header.customer};
    return Enqueue(0, [this, request] {
      Lock held(mutex_);
      work_.wait_until(held, built_at_ + kHandleGrace, [&] { return settled_ || stopped_; });
      if (stopped_) return;
      const auto handler = request_handler_;
      held.unlock();
      (*handler)(request);
    });
  }
  Enqueue(header.priority, [this, sender, message] {
    const Header& sent = message.header;
    Lock held(mutex_);
    const auto handler = pairs_handler_;
    const std::size_t value_size = value_size_;
    held.unlock();
    const RawPairs pairs = PairsOf(message);
    CheckPairs(pairs, value_size, "a request");
    (*handler)({sent.head, sent.push != 0, sent.pull != 0, sender, sent.timestamp, sent.customer},
               pairs);
  });
}

// Returns null for a response that nobody expects, such as a second one.
App::Request* App::TakeAwaited(int timestamp, int sender, bool simple) {
  const auto found = requests_.find(timestamp);
  if (stopped_ || found == requests_.end() || found->second.simple != simple) return nullptr;
  std::vector<int>& awaited = found->second.awaited;
  const auto node = std::ranges::find(awaited, sender);
  if (node == awaited.end()) return nullptr;
  awaited.erase(node);
  return &found->second;
}

void App::OnResponse(int sender, const Message& message) {
  const int timestamp = message.header.timestamp;
  if (message.header.kind == Kind::kPairsResponse) {
    return OnRows(timestamp, sender, PairsOf(message));
  }
  const Lock lock(mutex_);
  Request* const request = TakeAwaited(timestamp, sender, /*simple=*/true);
  if (request == nullptr) return;
  EnqueueResponse({message.header.head, std::string(message.text()), sender, timestamp, customer_});
}

void App::EnqueueResponse(ps::SimpleData response) {
  Enqueue(0, [this, response = std::move(response)] {
    Lock lock(mutex_);
    const auto handler = response_handler_;
    lock.unlock();
    if (handler != nullptr) (*handler)(response);
    lock.lock();
    if (--requests_.at(response.timestamp).unhandled == 0) End(response.timestamp);
  });
}

void App::OnRows(int timestamp, int sender, RawPairs rows) {
  Lock lock(mutex_);
  Request* const request = TakeAwaited(timestamp, sender, /*simple=*/false);
  if (request == nullptr) return;
  if (request->call.pull) request->responses.emplace(sender, std::move(rows));
  if (request->awaited.empty()) Complete(lock, timestamp, *request);
}

// A request with no callback ends on the calling thread, which saves waking the app's, unless it
// would pass the callback of an earlier one.
void App::Complete(Lock& lock, int timestamp, Request& request) {
  const bool here = !request.call.callback && tasks_.empty() && running_ == 0;
  auto finish = [this, timestamp, call = std::move(request.call),
                 by_node = std::move(request.responses)]() mutable {
    std::vector<RawPairs> responses;
    responses.reserve(by_node.size());
    for (const auto& [node, response] : std::exchange(by_node, {})) responses.push_back(response);
    if (call.pull) Merge(call, std::move(responses));
    if (call.callback) call.callback();
    call = {};  // What the callback holds must not outlive the wait.
    const Lock held(mutex_);
    End(timestamp);
  };
  if (!here) return Enqueue(0, std::move(finish));
  ++running_;
  lock.unlock();
  try {
    finish();
  } catch (const std::exception& error) {
    fail_(error.what());
  }
  lock.lock();
  if (--running_ == 0 && awaiting_idle_ > 0) progress_.notify_all();
}

void App::End(int timestamp) {
  if (requests_.extract(timestamp).mapped().waited_for) progress_.notify_all();
}

void App::OnGone(int node, bool died) {
  Lock lock(mutex_);
  for (auto& [timestamp, request] : requests_) {
    for (std::size_t count = std::erase(request.awaited, node); count > 0; --count) {
      if (died && request.simple) {
        // The job survives only a server that had the default handle, so this is its response.
        EnqueueResponse({request.head, "", node, timestamp, customer_});
        continue;
      }
      request.awaited.push_back(kNobody);
      const std::string reason = fmt::format("{} has {} without answering a request of app {}",
                                             NameOf(node), died ? "died" : "finalized", id_);
      if (died) {
        lock.unlock();
        return fail_(reason);
      }
      request.failure = reason;
      progress_.notify_all();
    }
  }
}

void App::Enqueue(int priority, std::function<void()> task) {
  tasks_.emplace(priority, std::move(task));
  work_.notify_one();
}

void App::Run() {
  Lock lock(mutex_);
  while (work_.wait(lock, [&] { return stopped_ || !tasks_.empty(); }), !stopped_) {
    std::function<void()> task = std::move(tasks_.extract(tasks_.begin()).mapped());
    ++running_;
    lock.unlock();
    try {
      std::exchange(task, nullptr)();
    } catch (const std::exception& error) {
      fail_(error.what());
    }
    lock.lock();
    if (--running_ == 0 && awaiting_idle_ > 0) progress_.notify_all();
  }
}

}  // namespace cr::pslite
