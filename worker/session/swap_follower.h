#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "worker/link/context.h"
#include "worker/slicing/slices.h"

namespace cr::worker {

// Some tables that share slices, and a pull's keys in them.
struct ReadPart {
  Tables tables;
  ReadPlan plan;
};

// Knows which tables have replaced which, and carries pulls over to the new ones.
//
// A replacement has rows of the same shape, so a pull's slices fit it as they are. A pull that
// finds one of its tables replaced starts again from nothing, with the tables of one map. So no
// answer mixes two tables, or the tables from before and after a restore that replaced several.
class SwapFollower {
 public:
  // Starts one part of a pull, as ClientNode::Pull does.
  using Start = std::function<void(const Tables& tables, ReadPlan plan, const ReadPtr& op)>;

  explicit SwapFollower(Context& context) : context_(context) {}

  // Call this before anything else hears that a table is gone.
  void OnMap(const MapChanges& changes);
  // `op` is new, with an `out` that takes the rows of all parts, one after the other.
  void Pull(std::vector<ReadPart> parts, const ReadPtr& op, Start start);

  // Is called, within OnMap, for each table that another has replaced. It may be empty.
  std::function<void(TableId replaced, TableId heir)> on_replaced;

 private:
  struct Call {
    std::vector<ReadPart> parts;
    ReadPtr op;
    Start start;
    int attempt = 0;
  };

  void Begin(const std::shared_ptr<Call>& call);
  void OnPartDone(const std::shared_ptr<Call>& call, const Status& status);
  // Puts the heirs of the call's tables in their places. Returns whether there were any.
  bool TakeHeirs(Call& call) const;

  Context& context_;
  std::map<TableId, TableId> lineages_;  // Of the tables in the map.
  std::map<TableId, TableId> heirs_;
};

}  // namespace cr::worker
