#pragma once

#include <map>

#include "server/frontend/slices.h"
#include "server/head/admission/sketch.h"
#include "server/state/arc_state.h"

namespace cr::server {

// Enforces a table's `admit_after`: a key gets a row only once it has been pushed that many times,
// so that rare keys take no memory. The counts are not replicated, and a new head starts from zero.
class NewKeyFilter {
 public:
  explicit NewKeyFilter(const ClusterMap& map) : map_(map) {}

  // Returns the memory that Filter would allocate for this run of the write, which is mostly none.
  std::uint64_t NewSketchBytes(const Write& write, const TableRun& run) const;
  // Counts the keys that have no row, and removes from `run` those that are still too rare.
  void Filter(Write& write, TableRun& run);

  // Forgets the sketches that no table needs at their size any more.
  void OnMapChanged();

 private:
  const ClusterMap& map_;
  std::map<TableId, Sketch> sketches_;
};

}  // namespace cr::server
