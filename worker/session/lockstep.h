#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "worker/link/op.h"
#include "worker/slicing/slices.h"

namespace cr::worker {

// What one worker sends to a sequential table when it ends an iteration of a range.
struct Round {
  // Turns `rows` into `batch`. Touches nothing of the node, so any thread may call it.
  void Cut();

  Shape shape;
  std::shared_ptr<const Layout> layout;
  std::vector<HeldRows> rows;
  Result<WriteBatch> batch = WriteBatch{};

  // Only the node uses these.
  RangeIteration ends;
  bool cut = false;
  bool in_turn = false;  // No earlier call of the thread on this table holds the round back.
  OpPtr op;
  std::deque<OpPtr> pulls;  // Pulls made before the round, which must not see its update.
};
using RoundPtr = std::shared_ptr<Round>;

// One worker's pushes to a sequential table, from the call until they may be sent.
class Lockstep {
 public:
  Lockstep(Completions& completions, Shape shape)
      : completions_(completions), shape_(std::move(shape)) {}

  bool holds_rows() const { return !held_.empty(); }
  OpPtr Hold(HeldRows rows);
  void NotePull(OpPtr pull);

  // Queues a round with the rows of that range. Adds the pushes that are now wholly in rounds to
  // `ended`.
  RoundPtr End(const RangeIteration& ends, std::shared_ptr<const Layout> layout,
               std::vector<OpPtr>& ended);
  // The oldest round, if it is cut and in turn, and the pulls before it have returned.
  RoundPtr TakeReady();
  // A pull that the oldest round waits for, or null.
  const Op* AwaitedPull() const;

  // Fails the pushes of iterations that have not ended, which nobody need be told of.
  void DropHeld(const Status& reason);
  // Returns the pushes that were still held.
  std::vector<OpPtr> Fail(const Status& reason);

 private:
  struct Held {
    HeldRows rows;
    OpPtr op;
  };

  Completions& completions_;
  Shape shape_;
  std::vector<Held> held_;
  std::deque<OpPtr> pulls_;
  std::deque<RoundPtr> rounds_;
};

}  // namespace cr::worker
