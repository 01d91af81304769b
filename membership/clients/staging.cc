#include "membership/clients/staging.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "core/base/log.h"
#include "membership/clients/barriers.h"
#include "membership/clients/scheduler.h"
#include "membership/clients/tables.h"

namespace cr::membership {
namespace {

using RequestKind = SessionWatch::RequestKind;

// Decodes and checks the request's inputs. Every open chunk is left without a worker.
Result<std::vector<InputInfo>> ReadInputs(const ClusterMap& map,
                                          const pb::Request::PublishTables& publish) {
  std::vector<InputInfo> inputs;
  std::set<std::tuple<TableId, std::string_view, std::string_view>> seen;
  for (const pb::JobInput& encoded : publish.inputs()) {
    Result<InputInfo> input = Decode(encoded);
    if (!input.ok()) return input.status();
    CR_RETURN_IF_ERROR(CheckInput(*input));
    const TableSpec* table = map.Find(input->table);
    if (table == nullptr || table->staged_by != SessionId{publish.session()}) {
      return Fail(Code::kInvalidArgument,
                  "the input '{}' is of table {}, which the session has not staged", input->name,
                  Raw(input->table));
    }
    if (!seen.emplace(input->table, encoded.group(), encoded.name()).second) {
      return Fail(Code::kInvalidArgument, "the group '{}' has the input '{}' twice", input->group,
                  input->name);
    }
    for (InputInfo::Lease& lease : input->open) lease.worker = {};
    inputs.push_back(*std::move(input));
  }
  return inputs;
}

}  // namespace

Result<TableId> StageTable(MapStore& map_store, SessionWatch& watch, std::uint64_t request,
                           const pb::Request::CreateTable& create) {
  const pb::TableSpec& spec = create.spec();
  const ClusterMap& map = map_store.draft();
  const SessionId session{spec.staged_by()};
  if (map.Find(session) == nullptr) return SessionEnded();
  const TableSpec shape{.dim = spec.dim(), .dense_size = spec.dense_size()};
  CR_RETURN_IF_ERROR(CheckTakesName(map, shape, spec.name(), create.replace()));
  // A late request must stage nothing, or the session's next restore would publish an empty table.
  if (request < watch.Latest(session, RequestKind::kPublish)) return Superseded();
  std::uint64_t& latest = watch.Latest(session, RequestKind::kStage);
  latest = std::max(latest, request);
  for (const TableId id : StagedBy(map, session)) {
    if (map.Find(id)->name == spec.name()) return id;
  }
  return AddTable(map_store, spec);
}

Status PublishTables(MapStore& map_store, SessionWatch& watch, std::uint64_t request,
                     const pb::Request::PublishTables& publish) {
  const ClusterMap& map = map_store.draft();
  const SessionId session{publish.session()};
  if (map.Find(session) == nullptr) return SessionEnded();
  // A late request must publish nothing: the tables staged now belong to the session's next
  // restore, and may be half filled.
  if (request < watch.Latest(session, RequestKind::kStage)) return Superseded();
  std::uint64_t& latest = watch.Latest(session, RequestKind::kPublish);
  latest = std::max(latest, request);

  const std::vector<TableId> tables = StagedBy(map, session);
  if (tables.empty()) return Ok();
  for (const TableId id : tables) {
    CR_RETURN_IF_ERROR(CheckTakesName(map, *map.Find(id), map.Find(id)->name, publish.replace()));
  }
  Result<std::vector<InputInfo>> inputs = ReadInputs(map, publish);
  if (!inputs.ok()) return inputs.status();
  std::size_t bytes = 0;
  for (const InputInfo& input : *inputs) bytes += EncodedBytes(input);
  CR_RETURN_IF_ERROR(AdmitInputs(map_store, bytes));

  ClusterMap& draft = map_store.Edit();
  for (const TableId id : tables) {
    TableSpec& spec = draft.tables.at(id).spec;
    GiveName(draft, id, spec.name);
    spec.staged_by = {};
    Log(LogLevel::kInfo, "the table '{}' is restored", spec.name);
  }
  for (InputInfo& input : *inputs) {
    draft.root.last_input = Next(draft.root.last_input);
    draft.inputs.emplace_hint(draft.inputs.end(), draft.root.last_input, std::move(input));
  }
  return Ok();
}

}  // namespace cr::membership
