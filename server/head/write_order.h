#pragma once

#include <set>

#include "server/frontend/replies.h"
#include "server/head/rounds.h"
#include "server/reads/reader.h"
#include "server/state/arc_state.h"

namespace cr::server {

// Where a write stands among the other slices of its client.
enum class Order {
  kNext,        // It is this write's turn.
  kDuplicate,   // The write's sequence has already been consumed.
  kTooEarly,    // An earlier write is missing, or the client must first confirm its refusals.
  kBehindPull,  // A pull that must not see the write has yet to read its rows.
};

// Decides whether it is a write's turn. A session's writes in one sequence and arc form a chain, in
// which each names its predecessor. Taking only the successor of the last consumed sequence makes
// every write apply exactly once and in order, however often the client resends it.
class WriteOrder {
 public:
  WriteOrder(ArcId arc, const Rounds& rounds, const Reader& reader, const Replies& replies,
             std::set<ArcId>& missing_pushes)
      : arc_(arc),
        rounds_(rounds),
        reader_(reader),
        replies_(replies),
        missing_pushes_(missing_pushes) {}

  // `record` is the session's, or null before its first write. If the client has had the missing
  // predecessor acknowledged, the arc has lost data, and is added to `missing_pushes`.
  Order Check(const Write& write, const SessionRecord* record);

 private:
  bool FollowsUnreadPull(const Write& write) const;

  const ArcId arc_;
  const Rounds& rounds_;
  const Reader& reader_;
  const Replies& replies_;
  std::set<ArcId>& missing_pushes_;
};

// Returns the refusal that the original of a duplicate got, or ok if the original was applied.
Status OutcomeOfOriginal(const Write& duplicate, const SessionRecord& record);

}  // namespace cr::server
