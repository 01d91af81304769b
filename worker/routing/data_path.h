#pragma once

#include <absl/container/flat_hash_map.h>

#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "worker/link/manager_link.h"
#include "worker/routing/push_stream.h"
#include "worker/routing/read_stream.h"

namespace cr::pb {
class Reply;
}

namespace cr::worker {

// The connection to one lane of one incarnation of a server.
struct ServerLink {
  Link link;
  Endpoint endpoint;
  // Streams to pump at the end of this turn.
  std::vector<Stream*> pushes;
  std::vector<Stream*> reads;
};

// Gets slices to the heads of their arcs, and again after any failure, until they are answered.
// A table that is passed in alone must be in the map.
class DataPath {
 public:
  DataPath(Context& context, const ManagerLink& manager);
  ~DataPath();

  const std::shared_ptr<const Layout>& layout();

  // Each slice that these queue is a part of `op`.
  void Write(SessionId session, const Tables& tables, WriteBatch batch, const OpPtr& op);
  void End(SessionId session, const RangeIteration& ends, const OpPtr& op);
  // `worker` may be none.
  void Pull(SessionId worker, const Tables& tables, ReadPlan plan, const ReadPtr& op,
            bool exact = false);
  // A pull of no rows from every arc: done once the worker's group has reached `op`'s clock.
  void AwaitGroup(SessionId worker, TableId table, const ReadPtr& op);
  void Scan(TableId table, ArcId arc, KeyRange range, std::uint32_t rows_max, const ReadPtr& op);
  void Verify(ArcId arc, const ReadPtr& op);
  void Capture(ArcId arc, const ReadPtr& op);

  // Fails and frees what a session has queued. Reads that no worker makes have the empty id.
  void Drop(SessionId session, const Status& reason);
  void DropAll(const Status& reason);
  // Makes a worker's unanswered pulls of a table wait for no clock.
  void DropNeeds(SessionId worker, TableId table);
  // Frees the unsent slices of reads that were cancelled.
  void FreeCancelledReads();
  // Pumps every stream again. Call it when a condition that held slices back has ended.
  void ScheduleAll();

  // These two may be called only at the end of a turn. The backlog is what all connections have yet
  // to write. The path is congested if a new call would queue behind slices that cannot leave yet.
  std::size_t Backlog() const;
  bool Congested();

  // What an operation of any kind is waiting for.
  std::string Explain(const Op& op) const;

  // Null if the connection is not to a server.
  ServerLink* LinkOf(ConnectionId connection) const;
  Status OnReply(const ServerLink& from, const Frame& frame);
  void OnLost(ServerLink& link, const Status& reason);
  void OnMap(const MapChanges& changes);
  void OnTick();
  void Ping(const std::string& header);
  bool wants_turn() const { return !scheduled_.empty(); }
  void OnTurnEnd();

 private:
  // The streams of one StreamScope, by arc. They are made on demand.
  template <typename Kind>
  struct Channel {
    StreamScope scope;
    std::vector<std::unique_ptr<Kind>> streams;
  };
  struct PushChannel : Channel<PushStream> {
    Sequence sequence{};
    absl::flat_hash_map<TableId, Sequence> last_writes;
  };
  using ReadChannel = Channel<ReadStream>;
  using ChannelKey = std::pair<TableId, SessionId>;
  // A session's writes up to a sequence, which a read must include.
  struct Writer {
    const PushChannel* channel;
    Sequence through;
  };
  using Writers = std::vector<Writer>;

  // Returns the table if it has a sequence of its own, and otherwise none.
  TableId SequenceOf(TableId table) const;
  template <typename Kind>
  Kind& ChannelOf(std::map<ChannelKey, Kind>& channels, SessionId session, TableId table);
  template <typename Kind>
  Kind& StreamOf(Channel<Kind>& channel, ArcId arc);
  std::shared_ptr<SliceEncoder> EncoderOf(SessionId session, const Tables& tables);
  Writers WritersSeenBy(SessionId reader, const Tables& tables) const;
  void Read(ReadChannel& channel, const Writers& writers, Slice slice, const RequestPtr& request,
            const ReadPtr& op, bool exact = false);
  void DropResiduals(TableId table, const WriteBatch& batch);
  template <typename Predicate>
  void DropIf(Predicate should_drop, const Status& reason);

  void Schedule(Stream& stream);
  void ScheduleBehindPulls();
  void Pump(ServerLink& link);
  void Pause(Stream& stream);
  void Restart(Stream& stream);
  void OnProgress(Stream& stream);
  void Forget(ConnectionId connection);
  ServerLink* LinkTo(const Member& member, ArcId arc);
  ServerLink* Route(ArcId arc);
  bool Open(ServerLink& link);
  void SeekMap(ArcId arc);
  void OnTableDropped(TableId table);
  void OnRoutesChanged(bool drop_all_links);
  std::string DescribeProblem(const Stream& stream, const Blocker& blocker) const;

  Context& context_;
  const ManagerLink& manager_;
  Outbox outbox_;
  std::unique_ptr<pb::Reply> reply_;
  std::shared_ptr<const Layout> layout_;
  std::uint64_t run_ = 0;  // The manager's run when the links were opened.

  std::map<ChannelKey, PushChannel> push_channels_;
  std::map<ChannelKey, ReadChannel> read_channels_;
  std::map<ChannelKey, std::shared_ptr<SliceEncoder>> encoders_;
  const RequestPtr no_rows_ = std::make_shared<Request>();
  std::vector<Stream*> streams_;
  std::vector<Stream*> scheduled_;
  std::vector<Stream*> paused_;
  std::vector<Stream*> starved_;       // These have lacked credit, and may still.
  std::vector<Stream*> behind_pulls_;  // Push streams to pump again once a pull has moved.

  std::map<std::tuple<ServerId, Incarnation, std::uint32_t>, ServerLink> links_;
  absl::flat_hash_map<ConnectionId, ServerLink*> connections_;
  std::vector<ServerLink*> routes_;  // By arc; null until looked up.
  std::vector<ServerLink*> busy_;    // Within OnTurnEnd.
};

}  // namespace cr::worker
