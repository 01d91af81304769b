#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "membership/clients/sessions.h"
#include "membership/state/map_store.h"

namespace cr::membership {

// Keeps every possible loss of acknowledged updates on record until an operator has seen it.
class Rollbacks {
 public:
  Rollbacks(MapStore& map_store, Sessions& sessions) : map_store_(map_store), sessions_(sessions) {}

  // Records that these arcs may have lost acknowledged updates, ends every session, and has every
  // job learn its inputs again.
  void Declare(const std::vector<ArcId>& arcs, std::string_view why);
  // Clears the record, unless there has been a rollback since the map that the operator saw.
  Status Acknowledge(MapVersion seen);

  // Counts the rollbacks since this manager started.
  std::uint64_t count() const { return count_; }

 private:
  MapStore& map_store_;
  Sessions& sessions_;
  std::uint64_t count_ = 0;
};

}  // namespace cr::membership
