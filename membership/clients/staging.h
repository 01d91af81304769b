#pragma once

#include <cstdint>

#include "core/proto/manager.pb.h"
#include "membership/clients/session_watch.h"
#include "membership/state/map_store.h"

// Tables that a restore fills before any name finds them. Each request changes nothing if it fails.
// `request` is its id.
namespace cr::membership {

// Or finds the table of that name that the session has staged, whatever its settings.
Result<TableId> StageTable(Ledger& ledger, SessionWatch& watch, std::uint64_t request,
                           const pb::TableSpec& spec);
Status PublishTables(Ledger& ledger, SessionWatch& watch, std::uint64_t request,
                     const pb::Request::PublishTables& publish);

}  // namespace cr::membership
