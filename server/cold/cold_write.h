#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "server/cold/cold_layer.h"

// What a server writes to its ColdStore, and reads back at its start. Every function here blocks.
namespace cr::server {

struct ColdWrite {
  struct Layer {
    ColdCopy copy;
    Position through;
    std::shared_ptr<const ColdLayer> changes;
  };

  std::vector<Layer> layers;  // In order of arc. They are stored together or not at all.
  std::vector<storage::ColdStore::Range> erases;
};
Status WriteCold(storage::ColdStore& store, const ColdWrite& write);

// Returns the position through which the copy's changes are stored, if any are.
Result<std::optional<Position>> ReadStoredThrough(storage::ColdStore& store, const ColdCopy& copy);

// Erases the records of every copy and table that is not `wanted`. A crash can leave those of a
// half-made copy, or of a dropped table. Table 0 stands for the copy itself.
Status EraseUnwanted(storage::ColdStore& store,
                     absl::FunctionRef<bool(const ColdCopy&, TableId)> wanted);

}  // namespace cr::server
