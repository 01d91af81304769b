#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "core/base/network.h"
#include "core/filters/kept_arrays.h"
#include "core/map/cluster_map.h"
#include "replication/message.h"
#include "server/frontend/reply_budget.h"
#include "server/frontend/request_counters.h"
#include "server/frontend/slices.h"
#include "server/state/tuning.h"

namespace cr::pb {
class Answer;
}

namespace cr::server {

// The outcome of a slice that a head has carried out.
struct Outcome {
  Origin origin;
  Status refusal;
  bool read = false;
  Bytes payload;
  std::uint32_t rows = 0;
  Iteration clock = 0;
  AnswerFilter filter;  // With one, `rows` is set for a pull too.
  TableId table{};      // These three are for a capture.
  std::uint32_t width = 0;
  bool restart = false;
};

// Gathers a turn's answers into one frame a client, and bounds what each has unanswered.
// Answers for a connection that is not open are dropped.
class Replies {
 public:
  Replies(Network& network, const ClusterMap& map, const Tuning& tuning, Unread& unread,
          Meter& meter);
  ~Replies();

  void Open(ConnectionId connection);
  void Close(ConnectionId connection);
  bool IsOpen(ConnectionId connection) const;
  std::size_t clients() const { return clients_.size(); }

  // Counts the origin's charge. Returns false if that is too much: answer it with Resend.
  bool Admit(const Origin& origin);
  // Moves the charge of a slice that has been admitted. Returns false if that account is full.
  bool Move(Origin& origin, Account to);
  // Before rows are read for it. Returns false if the lane has no room for them: answer with
  // Resend.
  bool Reserve(Origin& origin, std::size_t bytes);
  bool Overbooked(std::size_t apart = 0) const { return unread_.Overbooked(apart); }
  // Resend, for a slice whose rows have been read. Its room is free at once.
  void Recall(Origin origin);

  void Finish(Outcome outcome);
  void Refuse(const Origin& origin, const Status& reason) { Finish({origin, reason}); }
  void NotHead(const Origin& origin);
  void Resend(const Origin& origin);
  void KeysUnknown(const Origin& origin);
  void BehindPull(const Origin& origin);
  // False if no pull with that ticket or a later one has been sent back on the connection.
  bool MayHaveSentBack(ConnectionId connection, std::uint64_t ticket) const;
  void Verified(const Origin& origin, std::span<const replication::Digest> digests);
  // Not an answer: one still follows.
  void Waiting(const Origin& origin, const Blocker& blocker);

  // Memory for an answer's rows, padded. Small ones lie side by side, to be sent as one piece.
  struct Space {
    float* values;
    Bytes bytes;
  };
  Space MakeSpace(ConnectionId connection, std::size_t floats);

  void Flush();

  // What filters keep for open connections.
  KeptArrays& kept() { return kept_; }
  Meter& meter() { return meter_; }

 private:
  struct Client;

  // Null if the connection is closed.
  Client* Answering(const Origin& origin);
  pb::Answer* AddAnswer(const Origin& origin, int outcome);
  void AddFiltered(Client& client, const Outcome& outcome, pb::Answer& answer);
  void Send(ConnectionId connection, Client& client);

  Network& network_;
  const ClusterMap& map_;
  Unread& unread_;
  Meter& meter_;
  const std::size_t held_bytes_max_;
  const std::size_t slot_bytes_max_;
  std::map<ConnectionId, std::unique_ptr<Client>> clients_;
  std::vector<ConnectionId> unflushed_;
  KeptArrays kept_;
  Buffer room_;
  std::size_t room_used_ = 0;
};

}  // namespace cr::server
