#pragma once

#include <memory>

#include "core/map/cluster_map.h"
#include "server/frontend/frame_runs.h"
#include "server/frontend/replies.h"
#include "server/frontend/slices.h"

namespace cr::server {

// Decodes clients' untrusted frames into slices. A slice that reaches the Sink is within its
// client's quota, and its runs have keys and values that Rows can take. Requests answers all other
// slices itself, but for a Write with a bad run: that loses the run's rows, and gets a refusal.
class Requests {
 public:
  class Sink {
   public:
    virtual ~Sink() = default;
    // Returns null unless this lane leads the arc.
    virtual ArcState* LedState(ArcId arc) = 0;
    // Returns null unless this lane is an in-sync member of the arc's chain.
    virtual ArcState* InSyncState(ArcId arc) = 0;
    // Returns LaneOptions::elapsed.
    virtual Duration Elapsed() const = 0;
    virtual void OnWrite(ArcId arc, Write write) = 0;
    virtual void OnRead(ArcId arc, Read read) = 0;
    virtual void OnVerify(ArcId arc, const Origin& origin) = 0;
  };

  Requests(const ClusterMap& map, Replies& replies, const RequestCounters& counters, Sink& sink);
  ~Requests();

  // The frame must be a Push, a Pull or a Query. An error means that the frame is malformed.
  Status OnFrame(ConnectionId connection, const Frame& frame);

 private:
  struct Headers;

  Status OnPush(ConnectionId connection, const Frame& frame);
  Status SubmitWrite(const FrameRuns::Slice& slice, Write write);
  Status OnPull(ConnectionId connection, const Frame& frame);
  void KeepForPushes(ConnectionId connection);
  Status OnQuery(ConnectionId connection, const Frame& frame);
  // Checks the read and passes it on. Returns the size of its answer, or 0 if it was refused.
  std::size_t SubmitRead(ArcId arc, Read read);
  // Returns whether the slice is within its quota. If not, the slice has been answered.
  bool ChargeOrResend(const Origin& origin);

  const ClusterMap& map_;
  Replies& replies_;
  const RequestCounters& counters_;
  Sink& sink_;
  std::unique_ptr<Headers> headers_;
  FrameRuns runs_;
};

}  // namespace cr::server
