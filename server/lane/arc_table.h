#pragma once

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "server/lane/arc.h"

namespace cr::server {

// The arcs that one lane holds. Iteration gives pairs of id and arc, in order of id. An arc is
// never removed, so pointers to it stay valid for as long as the table lives.
class ArcTable {
 public:
  Arc& Add(ArcId id, StoredArc stored, ArcContext& context) {
    Arc& arc = *(arcs_[id] = std::make_unique<Arc>(id, std::move(stored), context));
    by_number_.resize(context.map.chains.size());
    by_number_[Raw(id)] = &arc;
    return arc;
  }

  // Returns null if the lane does not hold the arc. Every slice comes here, so this is no search.
  Arc* Find(ArcId id) const { return Raw(id) < by_number_.size() ? by_number_[Raw(id)] : nullptr; }

  // Calls `visit` with each arc that this server leads.
  template <typename Visit>
  void ForEachLed(Visit visit) const {
    for (const auto& [id, arc] : arcs_) {
      if (arc->leads()) visit(*arc);
    }
  }

  auto begin() const { return arcs_.begin(); }
  auto end() const { return arcs_.end(); }

 private:
  std::map<ArcId, std::unique_ptr<Arc>> arcs_;
  std::vector<Arc*> by_number_;
};

}  // namespace cr::server
