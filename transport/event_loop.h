#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <unistd.h>

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "transport/dialer.h"
#include "transport/loop.h"
#include "transport/stream/connection.h"
#include "transport/stream/reactor.h"
#include "transport/user_secret.h"

namespace cr::transport {

// The only implementation of Loop. The methods that it adds are for the Listener and for tests.
class EventLoop final : public Loop {
 public:
  // A hook is called in every RunOnce, after the wait.
  class TurnHook {
   public:
    virtual ~TurnHook() = default;
    virtual void OnTurn() = 0;
  };

  EventLoop(Options options, std::unique_ptr<Reactor> reactor);
  ~EventLoop() override;

  ConnectionId Connect(const Endpoint& endpoint) override;
  void Send(ConnectionId connection, OutFrame frame) override;
  void Close(ConnectionId connection) override;
  std::size_t Backlog(ConnectionId connection) const override;
  Buffer AllocatePayload(ConnectionId connection, std::size_t size) override;

  void Attach(Node* node) override { node_ = node; }
  void RunOnce(Duration wait_max) override;
  void EndTurn() override;
  void Post(std::function<void()> work) override;
  void Wake() override { reactor_->Wake(); }
  bool UsesVerbs(ConnectionId connection) const override;

  bool UsesSharedMemory(ConnectionId connection) const;
  // Takes over an open connection whose stream is not being watched. Thread-safe.
  void Adopt(Connection connection);
  void AddTurnHook(TurnHook* hook) { hooks_.push_back(hook); }
  void RemoveTurnHook(TurnHook* hook) { std::erase(hooks_, hook); }

  const Options& options() const { return options_; }
  UserSecrets& user_secrets() { return user_secrets_; }
  Reactor& reactor() { return *reactor_; }
  Result<Verbs*> verbs() { return dialer_.verbs(); }
  // Returns the sum of all ticks. With this clock, no deadline passes while the loop is not
  // running.
  Duration now() const { return now_; }

 private:
  using Clock = std::chrono::steady_clock;
  struct Mailbox;

  struct Entry {
    ConnectionId id;
    Connection connection;
    std::unique_ptr<Dial> dial;              // Set until an outgoing handshake passes.
    std::optional<Duration> close_deadline;  // Set once the Node has closed the connection.
    Status failure;                          // Reported when the entry is next served.
    bool ready = false;                      // Whether the entry is in ready_.
    bool unflushed = false;                  // Whether the entry is in unflushed_.
  };

  Entry* Find(ConnectionId id) const;
  Entry& Add(Connection connection);
  void Watch(Entry& entry);
  void MarkReady(Entry& entry);
  void MarkUnflushed(Entry& entry);
  // Ends the connection when it is next served. Unlike End, this is safe in a call from the Node.
  void FailSoon(Entry& entry, const Status& reason);
  // Destroys the entry, and tells the Node unless it has closed the connection.
  void End(Entry& entry, const Status& reason);

  void LookUp(Entry& entry, const HostPort& address);
  void OnLookedUp(const std::string& address, const Result<std::vector<SocketAddress>>& found);
  void TryNextRoute(Entry& entry);

  void Wait(Duration wait_max);
  void ServeReady();
  Status Serve(Entry& entry);
  Status AdvanceHandshake(Entry& entry);
  // Moves the connection to shared memory if its handshake has agreed on that. Returns false if the
  // route must be given up.
  bool SettleSharing(Entry& entry);
  Status Deliver(Entry& entry, std::size_t& bytes_left);
  void Tick();
  void CheckDeadline(Entry& entry);
  void Flush();

  pid_t creator_ = getpid();
  Options options_;
  UserSecrets user_secrets_;
  std::unique_ptr<Reactor> reactor_;  // Declared before its users, so that it outlives them.
  Dialer dialer_;
  std::shared_ptr<Mailbox> mailbox_;
  Node* node_ = nullptr;
  std::vector<TurnHook*> hooks_;

  ConnectionId last_id_{};
  absl::flat_hash_map<ConnectionId, std::unique_ptr<Entry>> entries_;
  // Any of these lists may name a connection that has since ended.
  std::vector<ConnectionId> ready_;
  std::vector<ConnectionId> unflushed_;
  std::vector<ConnectionId> unarmed_;
  std::vector<ConnectionId> batch_;  // One of the lists above, while it is being processed.
  absl::flat_hash_map<std::string, std::vector<ConnectionId>> looking_up_;
  absl::flat_hash_set<ConnectionId> timed_;  // The connections that are dialling or closing.

  Clock::time_point last_tick_ = Clock::now();
  Duration now_{};
  Duration next_trim_{};
};

}  // namespace cr::transport
