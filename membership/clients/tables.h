#pragma once

#include <vector>

#include "core/proto/manager.pb.h"
#include "membership/state/map_store.h"

// The requests that keep the draft's tables. Each changes nothing if it fails.
namespace cr::membership {

// Or finds the table of that name, whatever its settings.
Result<TableId> CreateTable(Ledger& ledger, const pb::TableSpec& spec);
Status ConfigureTable(Ledger& ledger, const pb::Request::ConfigureTable& changes);
Status BeginExport(Ledger& ledger, TableId table, std::uint32_t number);
// Its jobs' inputs go with it.
Status DropTable(Ledger& ledger, TableId table);

// CreateTable, for a caller who has seen to it that the name is free.
Result<TableId> AddTable(Ledger& ledger, const pb::TableSpec& spec);
std::vector<TableId> StagedBy(const ClusterMap& map, SessionId session);
// Drops the staged tables whose sessions have ended.
void DropOrphanedTables(Ledger& ledger);

}  // namespace cr::membership
