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

// The one implementation of Loop. What it adds to that interface is for the Listener.
class EventLoop final : public Loop {
 public:
  // Has a share in every RunOnce, after the wait.
  class Guest {
   public:
    virtual ~Guest() = default;
    virtual void OnTurn() = 0;
  };

  EventLoop(Options options, std::unique_ptr<Reactor> reactor);
  ~EventLoop() override;

  ConnectionId Connect(const Endpoint& endpoint) override;
  void Send(ConnectionId connection, OutFrame frame) override;
  void Close(ConnectionId connection) override;
  std::size_t Backlog(ConnectionId connection) const override;

  void Attach(Node* node) override { node_ = node; }
  void RunOnce(Duration wait_max) override;
  void EndTurn() override;
  void Post(std::function<void()> work) override;
  void Wake() override { reactor_->Wake(); }
  bool UsesVerbs(ConnectionId connection) const override;

  // Thread-safe. Takes an open connection whose stream is not being watched.
  void Adopt(Connection connection);
  void AddGuest(Guest* guest) { guests_.push_back(guest); }
  void RemoveGuest(Guest* guest) { std::erase(guests_, guest); }

  const Options& options() const { return options_; }
  UserSecrets& user_secrets() { return user_secrets_; }
  Reactor& reactor() { return *reactor_; }
  Result<Verbs*> verbs() { return dialer_.verbs(); }
  // The sum of all ticks, so that no deadline passes while the loop is not running.
  Duration now() const { return now_; }

 private:
  using Clock = std::chrono::steady_clock;
  struct Mailbox;

  struct Entry {
    ConnectionId id;
    Connection connection;
    std::unique_ptr<Dial> dial;              // Until an outgoing handshake passes.
    std::optional<Duration> close_deadline;  // Once the Node is done with it.
    Status failure;                          // To be reported when it is next served.
    bool ready = false;                      // In ready_.
    bool unflushed = false;                  // In unflushed_.
  };

  Entry* Find(ConnectionId id) const;
  Entry& Add(Connection connection);
  void Watch(Entry& entry);
  void MarkReady(Entry& entry);
  void MarkUnflushed(Entry& entry);
  // Safe inside a call from the Node, unlike End.
  void FailSoon(Entry& entry, const Status& reason);
  // Destroys the entry, and tells the Node unless it has closed the connection.
  void End(Entry& entry, const Status& reason);

  void LookUp(Entry& entry, const HostPort& address);
  void OnLookedUp(const std::string& address, const Result<std::vector<SocketAddress>>& found);
  void TryNextRoute(Entry& entry);

  void Wait(Duration wait_max);
  void ServeReady();
  Status Serve(Entry& entry);
  Status Greet(Entry& entry);
  Status Deliver(Entry& entry, std::size_t& budget);
  void Tick();
  void CheckDeadline(Entry& entry);
  void Flush();

  pid_t creator_ = getpid();
  Options options_;
  UserSecrets user_secrets_;
  std::unique_ptr<Reactor> reactor_;  // Before all that uses it.
  Dialer dialer_;
  std::shared_ptr<Mailbox> mailbox_;
  Node* node_ = nullptr;
  std::vector<Guest*> guests_;

  ConnectionId last_id_{};
  absl::flat_hash_map<ConnectionId, std::unique_ptr<Entry>> entries_;
  // Any of these may name a connection that has since ended.
  std::vector<ConnectionId> ready_;
  std::vector<ConnectionId> unflushed_;
  std::vector<ConnectionId> unarmed_;
  std::vector<ConnectionId> batch_;  // One of the above, while it is worked through.
  absl::flat_hash_map<std::string, std::vector<ConnectionId>> looking_up_;
  absl::flat_hash_set<ConnectionId> timed_;  // Those that are dialling or closing.

  Clock::time_point last_tick_ = Clock::now();
  Duration now_{};
};

}  // namespace cr::transport
