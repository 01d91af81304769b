#pragma once

#include <array>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "core/base/network.h"
#include "core/filters/kept_arrays.h"
#include "core/map/cluster_map.h"
#include "replication/message.h"
#include "server/frontend/kept_pulls.h"
#include "server/frontend/reply_budget.h"
#include "server/frontend/request_counters.h"
#include "server/frontend/slices.h"
#include "server/state/tuning.h"

namespace cr::pb {
class Answer;
}

namespace cr::server {

// The final outcome of a slice.
struct Outcome {
  Origin origin;
  Status refusal;
  bool read = false;
  Bytes payload;
  std::uint32_t rows = 0;
  Iteration staleness = 0;
  AnswerFilter filter;  // A pull that has a filter sets `rows` too.
  TableId table{};      // Only a capture sets this field and the next two.
  std::uint32_t width = 0;
  bool restart = false;
  Key resume_at = 0;  // Only a scan sets this.
};

// Gathers a turn's answers into one frame for each client, and enforces each client's quotas.
// Answers for a connection that is not open are dropped.
class Replies {
 public:
  Replies(Network& network, const ClusterMap& map, const Tuning& tuning, ReplyBudget& reply_budget,
          RequestCounters& counters);
  ~Replies();

  void Open(ConnectionId connection);
  void Close(ConnectionId connection);
  bool IsOpen(ConnectionId connection) const;
  std::size_t clients() const { return clients_.size(); }

  // Counts the slice against Quota::kInProgress until it is answered, whatever the result.
  [[nodiscard]] Admission Charge(const Origin& origin);
  // Bounds those charges over all clients. Each may still have its share, and a few small slices.
  void set_allowance(std::uint64_t bytes) { allowance_ = bytes; }
  // Moves the charge of an admitted slice to another quota, unless that quota is full.
  [[nodiscard]] Admission MoveCharge(Origin& origin, Quota to);
  // Lowers the charge of a slice that has let go of its rows to `bytes`.
  void ReduceCharge(Origin& origin, std::size_t bytes);
  // Reserves `bytes` of the lane's ReplyBudget. Call this before reading rows for the slice.
  [[nodiscard]] Admission ReserveAnswer(Origin& origin, std::size_t bytes);
  // Whether such a reservation would succeed now.
  bool AnswerFits(ConnectionId connection, std::size_t bytes) {
    return reply_budget_.HasRoom(connection, bytes);
  }
  bool ReservationsOverShare(std::size_t excluded = 0) const {
    return reply_budget_.ReservationsOverShare(excluded);
  }
  // Sends back a slice whose rows have already been read, and frees its reservation at once.
  void DiscardAndResend(Origin origin);

  // Each of these answers a slice. Answer.Outcome in core/proto/data.proto has their meanings.
  void Finish(Outcome outcome);
  void Refuse(const Origin& origin, const Status& reason) { Finish({origin, reason}); }
  void NotHead(const Origin& origin);
  void Resend(const Origin& origin);
  void KeysUnknown(const Origin& origin);
  void BehindPull(const Origin& origin);
  void Verified(const Origin& origin, std::span<const replication::Digest> digests);

  // Tells the client whom a slice waits for. The slice must still be answered later.
  void Waiting(const Origin& origin, const Blocker& blocker);
  // Returns false only if no pull with that ticket or a later one was sent back on the connection.
  bool MayHaveSentBack(ConnectionId connection, std::uint64_t ticket) const;

  // While this lives, the answers to one frame get their rows side by side in one buffer, so that
  // they leave as one piece, and with no copy where the transport can do that.
  class ExpectedRows {
   public:
    ExpectedRows(Replies& replies, ConnectionId connection, std::size_t bytes);
    ExpectedRows(const ExpectedRows&) = delete;
    ~ExpectedRows() { replies_.expected_ = {}; }

   private:
    Replies& replies_;
  };
  // Padded memory for an answer's rows. Rows that will be `filtered` are read again, so they get
  // memory that the client cannot write.
  struct RowBuffer {
    float* values;
    Bytes bytes;
  };
  RowBuffer AllocateRows(ConnectionId connection, std::size_t floats, bool filtered);

  void Flush();

  // The key lists and answers that filters cache for open connections.
  KeptArrays& kept() { return kept_; }
  KeptPulls& kept_pulls() { return kept_pulls_; }

 private:
  struct Client;
  struct Expected {
    ConnectionId connection{};
    std::size_t bytes_left = 0;
    Buffer buffer;
    std::size_t used = 0;
  };

  // Releases the slice's charge, and returns its client, or null if the connection is closed.
  Client* BeginAnswer(const Origin& origin);
  pb::Answer* AddAnswer(const Origin& origin, int outcome);
  void AddFiltered(Client& client, const Outcome& outcome, pb::Answer& answer);
  void Send(ConnectionId connection, Client& client);

  Network& network_;
  const ClusterMap& map_;
  ReplyBudget& reply_budget_;
  RequestCounters& counters_;
  const std::size_t held_bytes_max_;
  const std::size_t slot_bytes_max_;
  std::uint64_t allowance_ = UINT64_MAX;
  std::array<std::size_t, 3> charged_{};  // The sums over all clients, indexed by Quota.
  std::map<ConnectionId, std::unique_ptr<Client>> clients_;
  std::vector<ConnectionId> unflushed_;
  KeptArrays kept_;
  KeptPulls kept_pulls_;
  Expected expected_;
};

}  // namespace cr::server
