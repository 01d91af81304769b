#pragma once

#include <cstdint>

#include "core/proto/manager.pb.h"
#include "membership/clients/session_watch.h"
#include "membership/state/map_store.h"

// A restore fills staged tables, which no name finds until they are published. A request that fails
// changes nothing. `request` is the request's id.
namespace cr::membership {

// Stages a table, or returns the one of that name that the session has staged already, whatever its
// settings.
Result<TableId> StageTable(MapStore& map_store, SessionWatch& watch, std::uint64_t request,
                           const pb::Request::CreateTable& create);
Status PublishTables(MapStore& map_store, SessionWatch& watch, std::uint64_t request,
                     const pb::Request::PublishTables& publish);

}  // namespace cr::membership
