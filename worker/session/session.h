#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "worker/link/manager_link.h"
#include "worker/session/call_order.h"
#include "worker/slicing/slices.h"

namespace cr::worker {

class DataPath;

// The right to write, and the writes made under it that are not yet acknowledged. Belongs to a
// ClientNode, and must not be used once that is gone.
class Session : public std::enable_shared_from_this<Session> {
 public:
  Session(Context& context, ManagerLink& manager, DataPath& data, CallOrder& order)
      : context_(context), manager_(manager), data_(data), order_(order) {}
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  virtual ~Session() = default;

  // Empty while the session is not open.
  SessionId id() const { return id_; }
  // Why the session has ended for good; ok while it has not.
  const Status& ended() const { return ended_; }

  // Backpressure is the caller's duty: Write accepts a batch even while this is false.
  bool HasCapacity() const {
    return !ended_.ok() || queued_bytes_ < context_.options.queued_bytes_max;
  }
  // What the session's oldest write is waiting for.
  std::string Explain() const;
  // Done once the writes so far are, with the first failure among those that nobody observed.
  OpPtr Flush();
  // A failure that the application has not been told of, or else a write that is still queued. A
  // closing client must report either, or the application would take a lost write for a success.
  virtual Status Unreported() const;
  // The application has been given this error, which may be the session's.
  void NoteReported(const Status& error);
  // The application has been told what Unreported gave.
  void NoteAllReported();

  // The rest is for the node.
  void Open(SessionId id, const std::optional<GroupRequest>& group);
  // Done once the map lists the session.
  const OpPtr& opening() const { return opening_; }
  OpPtr Write(const Tables& tables, WriteBatch batch, CallOrder::Call call);
  // Ends the session, and tells the manager.
  OpPtr Close(const Status& reason, Departure departure = Departure::kUnfinished);
  void End(const Status& reason);
  void OnMap(const MapChanges& changes);
  // The iteration that pings report to the manager.
  virtual Iteration Progress() const { return 0; }
  // The error of a session that has been silent for too long.
  Status TimedOut() const;
  Duration timeout() const { return context_.options.session_timeout; }

 protected:
  // Makes `op` one of the writes that Flush waits for.
  void Track(const OpPtr& op, std::size_t payload_bytes, std::size_t slices);
  // Fails all that is queued, and goes back to not being opened.
  void Reset(const Status& reason);

  // Called for every map that lists the session.
  virtual void OnListed(const MapChanges& changes) = 0;
  // The manager refused or ended the session. If `harmless`, no write is in doubt.
  virtual void OnLost(const Status& reason, bool harmless) = 0;
  virtual void OnEnded() = 0;

  Context& context_;
  ManagerLink& manager_;
  DataPath& data_;
  CallOrder& order_;
  bool end_reported_ = false;  // The session's error was reported, which covers its writes.

 private:
  void OnWritten(std::uint64_t number, std::size_t bytes);
  Status TakeFailure();
  Status WhyUnlisted() const;

  SessionId id_{};
  MapVersion asked_{};
  MapVersion opened_{};  // Zero until a map lists the session.
  OpPtr opening_;
  Status ended_;

  std::map<std::uint64_t, OpPtr> writes_;
  std::uint64_t last_write_ = 0;
  std::size_t queued_bytes_ = 0;
  std::vector<OpPtr> failures_;
  Status flushed_failure_;  // Taken from `failures_` by a flush, and not yet reported.
  std::deque<std::pair<std::uint64_t, OpPtr>> flushes_;  // With the last write that each covers.
};

// The session of writes that no worker makes.
class PlainSession final : public Session {
 public:
  using Session::Session;

 private:
  void OnListed(const MapChanges& changes) override;
  void OnLost(const Status& reason, bool harmless) override;
  void OnEnded() override;
  void Forget();
};

}  // namespace cr::worker
