#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "worker/link/link.h"
#include "worker/routing/outbox.h"

namespace cr::pb {
class Answer;
class Reply;
}  // namespace cr::pb

namespace cr::worker {

// Gets the slices of pulls with a max_age to any in-sync members of their chains.
//
// A pull ranks the servers, and each slice goes to the first that holds its arc, so a pull takes
// few frames. A slice that is late or refused goes to the next as well, and the first answer wins.
// These pulls have connections of their own, and so never queue behind the client's writes.
class ReplicaPath {
 public:
  explicit ReplicaPath(Context& context);
  ~ReplicaPath();

  // The tables must be in the map. `op` is new, with an `out` of `plan.floats`.
  void Pull(const Tables& tables, ReadPlan plan, const ReadPtr& op, Duration max_age);
  void DropAll(const Status& reason);

  // Null if the connection is not one of these. The next two methods take only those that are.
  Link* LinkOf(ConnectionId connection) const;
  Status OnReply(ConnectionId connection, const Frame& frame);
  void OnLost(ConnectionId connection, const Status& reason);

  void OnMap(const MapChanges& changes);
  void OnTick();
  void Ping();
  bool wants_turn() const { return due_; }
  void OnTurnEnd();

 private:
  // The state of one slice.
  struct Piece {
    struct Asked {
      ServerId server;
      bool unanswered;
    };
    absl::InlinedVector<Asked, 2> asked;
    Duration not_before{};
    bool wanted = true;  // No server that has been asked is expected to answer in time.
    bool done = false;
  };
  struct Read {
    ReadPtr op;
    Duration max_age;
    Request request;
    std::vector<Slice> slices;
    std::vector<Piece> pieces;
    bool listed = false;  // In `waiting_`.
  };
  // One sending of one slice.
  struct Attempt {
    std::shared_ptr<Read> read;
    std::size_t slice;
    Duration sent;
    Duration due;
    bool late = false;
  };
  // The fields are in order of importance, and less is better.
  struct Rank {
    bool avoided = false;
    bool other_zone = false;
    std::size_t bytes_out = 0;
    std::uint64_t lot = 0;

    auto tier() const { return std::pair(avoided, other_zone); }
    auto operator<=>(const Rank&) const = default;
  };
  struct Server {
    std::size_t bytes_out = 0;
    bool silent = false;  // It has answered nothing since it was last late.
    Duration avoided_until{};
    Rank rank;
    std::uint64_t ranked_in = 0;
  };
  // One lane of one incarnation of a server.
  struct Peer {
    Link link;
    Endpoint endpoint;
    ServerId id;
    Server& server;
    std::map<std::uint64_t, Attempt> attempts;  // By ticket.
    std::vector<std::size_t> batch;             // Within Pump, the slices to send.
  };
  using Route = absl::InlinedVector<Peer*, 3>;

  static std::size_t Cost(const Read& read, std::size_t slice);

  // Sends the read's wanted slices. Returns whether some remain wanted.
  bool Pump(const std::shared_ptr<Read>& read);
  // Returns null if the slice must wait.
  Peer* Choose(ArcId arc, Piece& piece);
  const Rank& RankOf(const Peer& peer);
  const Route& RouteOf(ArcId arc);
  bool Open(Peer& peer);
  void Send(const std::shared_ptr<Read>& read, Peer& peer);

  // Returns false if the answer is malformed.
  bool TakeAnswer(const Attempt& attempt, const pb::Answer& answer,
                  std::span<const std::byte> payload);
  // Forgets an attempt, and has its slice sent again unless that is done or on its way.
  void Retire(Peer& peer, const Attempt& attempt);
  void RetireAll(Peer& peer);
  void Want(const std::shared_ptr<Read>& read, std::size_t slice);
  template <typename Visit>
  void ForEachRead(Visit visit) const;
  std::string Explain(const Read& read) const;

  Context& context_;
  Outbox outbox_;
  std::unique_ptr<pb::Reply> reply_;
  std::uint64_t run_ = 0;  // The manager's run when the links were opened.
  std::uint64_t last_ticket_ = 0;
  std::uint64_t pumps_ = 0;
  Duration usual_wait_{};  // A moving average, over the answers that came first.

  std::map<ServerId, Server> servers_;
  std::map<std::tuple<ServerId, Incarnation, std::uint32_t>, Peer> peers_;
  absl::flat_hash_map<ConnectionId, Peer*> connections_;
  std::vector<Route> routes_;                   // By arc; empty until looked up.
  std::vector<std::shared_ptr<Read>> waiting_;  // Those that have wanted slices.
  bool due_ = false;
};

}  // namespace cr::worker
