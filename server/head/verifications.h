#pragma once

#include <map>
#include <span>

#include "replication/replica.h"
#include "server/frontend/replies.h"

namespace cr::server {

// The `verify` queries that wait for the digests of an arc's members. A new epoch or a broken link
// loses the digests silently, so a query that has waited too long is sent back.
class Verifications {
 public:
  Verifications(replication::Replica& replica, Replies& replies)
      : replica_(replica), replies_(replies) {}

  // The replica must be serving.
  void Start(const Origin& origin);
  void OnVerified(std::uint64_t number, std::span<const replication::Digest> digests);
  // The others take about as long to read their disks as this member does, which extends the wait.
  void OnTick(bool digesting);
  // Answers every waiting query with NOT_HEAD.
  void RedirectAll();

 private:
  struct Pending {
    Origin origin;
    int ticks = 0;
  };

  replication::Replica& replica_;
  Replies& replies_;
  std::map<std::uint64_t, Pending> pending_;
  std::uint64_t last_number_ = 0;
};

}  // namespace cr::server
