#pragma once

#include <vector>

#include "core/proto/manager.pb.h"
#include "membership/state/map_store.h"

// The requests that maintain the draft's tables. A request that fails changes nothing.
namespace cr::membership {

// Creates a table, or returns the existing one of that name, whatever its settings.
Result<TableId> CreateTable(MapStore& map_store, const pb::TableSpec& spec);
Status ConfigureTable(MapStore& map_store, const pb::Request::ConfigureTable& changes);
Status BeginExport(MapStore& map_store, TableId table, std::uint32_t number);
// Drops the table, and the inputs of its jobs.
Status DropTable(MapStore& map_store, TableId table);

Status RenameTable(MapStore& map_store, const pb::Request::RenameTable& rename);

// Whether `spec` may have the name `name`: it is free, or its table may be replaced and has rows of
// the same shape, as that table's readers need.
Status CheckTakesName(const ClusterMap& map, const TableSpec& spec, std::string_view name,
                      bool replace);
// Names the table, after CheckTakesName. The table that had the name is dropped in the same version
// of the map, and passes on its lineage.
void GiveName(ClusterMap& draft, TableId table, const std::string& name);

// Creates a table. The caller must have checked that the name is free.
Result<TableId> AddTable(MapStore& map_store, const pb::TableSpec& spec);
std::vector<TableId> StagedBy(const ClusterMap& map, SessionId session);
// Drops the staged tables whose sessions have ended.
void DropOrphanedTables(MapStore& map_store);

}  // namespace cr::membership
