#include "membership/clients/tables.h"

#include <tuple>
#include <utility>

#include "core/base/limits.h"
#include "core/base/log.h"
#include "core/map/job_positions.h"
#include "membership/servers/plugins.h"

namespace cr::membership {
namespace {

std::size_t EncodedBytes(const TableSpec& spec) {
  constexpr std::size_t kRecordBytes = 16;
  pb::TableSpec encoded;
  Encode(spec, encoded);
  return kRecordBytes + encoded.ByteSizeLong();
}

Status NoSuchTable(TableId table) {
  return Fail(Code::kNotFound, "there is no table {}", Raw(table));
}

Status CheckMaxRows(const ClusterMap& map, std::uint64_t rows) {
  if (rows == 0 || rows >= map.settings().arcs) return Ok();
  return Fail(Code::kInvalidArgument,
              "max-rows must be at least {}, not {}: each of the cluster's {} arcs holds an "
              "equal share of the rows",
              map.settings().arcs, rows, map.settings().arcs);
}

Status CheckNew(const ClusterMap& map, const TableSpec& spec) {
  if (spec.exports != ExportCount{}) {
    return Fail(Code::kInvalidArgument, "a new table has had no exports");
  }
  CR_RETURN_IF_ERROR(CheckMaxRows(map, spec.retention.max_rows));
  if (map.tables.size() >= kTablesMax) {
    return Fail(Code::kResourceExhausted, "a cluster has at most {} tables; drop one", kTablesMax);
  }
  return CheckServersHave(map, spec.updater);
}

// Whether a value given on opening a table comes from a restarted worker, and would undo what a
// schedule has set since. `value_of` picks the rate or the delay.
template <typename ValueOf>
bool RepeatsGivenValue(const LiveSettings& wanted, const LiveSettings& current,
                       const GivenValues& given, ValueOf value_of) {
  const bool scheduled = value_of(current) != value_of(given.latest);
  return scheduled && (value_of(wanted) == value_of(given.at_creation) ||
                       value_of(wanted) == value_of(given.latest));
}

// `spec` is `old` with the request's changes. Reverts the changes that a restarted worker merely
// repeats, and records the others as given.
void ReconcileGivenValues(const pb::Request::ConfigureTable& changes, const TableSpec& old,
                          TableSpec& spec) {
  const LiveSettings current = LiveSettingsOf(old);
  const LiveSettings wanted = LiveSettingsOf(spec);
  if (!old.given && wanted == current) return;
  GivenValues& given = spec.given.emplace(old.given.value_or(GivenValues{current, current}));
  if (!changes.opening()) return;

  const auto rate = [](const LiveSettings& values) { return values.lr; };
  if (changes.has_lr() && RepeatsGivenValue(wanted, current, given, rate)) {
    spec.updater = old.updater;
  } else if (changes.has_lr()) {
    given.latest.lr = wanted.lr;
  }
  const auto delay = [](const LiveSettings& values) {
    return std::pair(values.mode, values.delay);
  };
  if (changes.has_mode() && RepeatsGivenValue(wanted, current, given, delay)) {
    std::tie(spec.mode, spec.delay) = delay(current);
  } else if (changes.has_mode()) {
    std::tie(given.latest.mode, given.latest.delay) = delay(wanted);
  }
  // A retention erases rows for good, so only an explicit change applies one.
  if (changes.has_retention() && wanted.retention == current.retention) {
    given.latest.retention = wanted.retention;
  }
  spec.retention = old.retention;
}

void Remove(ClusterMap& draft, TableId table) {
  const TableId positions = draft.TableNamed(PositionsTableName(table));
  if (positions > table && !draft.Find(table)->staged()) Remove(draft, positions);
  draft.tables.erase(table);
  for (auto& [id, group] : draft.groups) std::erase(group.tables, table);
  std::erase_if(draft.inputs, [&](const auto& input) { return input.second.table == table; });
}

}  // namespace

Result<TableId> CreateTable(MapStore& map_store, const pb::TableSpec& spec) {
  if (const TableId id = map_store.draft().TableNamed(spec.name()); id != TableId{}) return id;
  return AddTable(map_store, spec);
}

Result<TableId> AddTable(MapStore& map_store, const pb::TableSpec& spec) {
  Result<TableSpec> decoded = Decode(spec);
  if (!decoded.ok()) return decoded.status();
  decoded->erasing_round = 0;  // A snapshot's table brings the count of its original.
  // This check comes first, because a starting manager does not yet know its servers' plugins.
  CR_RETURN_IF_ERROR(map_store.Admit());
  CR_RETURN_IF_ERROR(CheckNew(map_store.draft(), *decoded));
  CR_RETURN_IF_ERROR(map_store.Admit(EncodedBytes(*decoded)));
  ClusterMap& draft = map_store.Edit();
  const TableId id = draft.root.last_table = Next(draft.root.last_table);
  Log(LogLevel::kInfo, "the table '{}' is {}", decoded->name,
      decoded->staged() ? "being restored" : "created");
  draft.tables[id] = {*std::move(decoded)};
  return id;
}

Status ConfigureTable(MapStore& map_store, const pb::Request::ConfigureTable& changes) {
  const TableId id{changes.table()};
  const TableSpec* old = map_store.draft().Find(id);
  if (old == nullptr) return NoSuchTable(id);
  TableSpec spec = *old;
  if (changes.has_lr()) spec.updater.settings["lr"] = changes.lr();
  if (changes.has_mode()) {
    if (changes.mode() > Raw(Mode::kSequential)) {
      return Fail(Code::kInvalidArgument, "the mode is unknown");
    }
    spec.mode = static_cast<Mode>(changes.mode());
    spec.delay = changes.delay();
    if ((spec.mode == Mode::kSequential) != (old->mode == Mode::kSequential)) {
      return Fail(Code::kFailedPrecondition,
                  "the table '{}' cannot change to or from sequential; create another", spec.name);
    }
  }
  for (const pb::TableSpec::Attribute& attribute : changes.attributes()) {
    if (attribute.value().empty()) {
      spec.attributes.erase(attribute.name());
    } else {
      spec.attributes[attribute.name()] = attribute.value();
    }
  }
  if (changes.has_retention()) spec.retention = Decode(changes.retention());
  CR_RETURN_IF_ERROR(Normalize(spec));
  ReconcileGivenValues(changes, *old, spec);
  CR_RETURN_IF_ERROR(CheckMaxRows(map_store.draft(), spec.retention.max_rows));
  if (spec.retention.erases() && !old->retention.erases()) ++spec.erasing_round;
  if (spec == *old) return Ok();
  const std::size_t before = EncodedBytes(*old);
  CR_RETURN_IF_ERROR(map_store.Admit(std::max(EncodedBytes(spec), before) - before));
  map_store.Edit().tables[id].spec = std::move(spec);
  return Ok();
}

Status BeginExport(MapStore& map_store, TableId table, std::uint32_t number) {
  const TableSpec* spec = map_store.draft().Find(table);
  if (spec == nullptr) return NoSuchTable(table);
  if (number > kExportsMax) {
    return Fail(Code::kResourceExhausted, "a table is exported at most {} times", kExportsMax);
  }
  ExportCount exports = spec->exports;
  if (number == 0) exports.tracked_from = 0;
  // An earlier export's number cannot start the tracking, since later changes went unrecorded.
  if (number > exports.last) exports = {number, exports.tracks() ? exports.tracked_from : number};
  if (exports == spec->exports) return Ok();
  CR_RETURN_IF_ERROR(map_store.Admit());
  map_store.Edit().tables[table].spec.exports = exports;
  return Ok();
}

Status DropTable(MapStore& map_store, TableId table) {
  const TableSpec* spec = map_store.draft().Find(table);
  if (spec == nullptr) {
    const bool dropped = table != TableId{} && table <= map_store.draft().root.last_table;
    return dropped ? Ok() : NoSuchTable(table);
  }
  CR_RETURN_IF_ERROR(map_store.Admit());
  Log(LogLevel::kInfo, "the table '{}' is dropped", spec->name);
  Remove(map_store.Edit(), table);
  return Ok();
}

Status RenameTable(MapStore& map_store, const pb::Request::RenameTable& rename) {
  const ClusterMap& map = map_store.draft();
  const TableId id{rename.table()};
  const TableSpec* spec = map.Find(id);
  if (spec == nullptr || spec->staged()) return NoSuchTable(id);
  CR_RETURN_IF_ERROR(CheckName("table", rename.name()));
  if (spec->name == rename.name()) return Ok();
  // The request names the table to replace, so that a late copy of it cannot drop a later one.
  const bool replace = map.TableNamed(rename.name()) == TableId{rename.replaced()};
  CR_RETURN_IF_ERROR(CheckTakesName(map, *spec, rename.name(), replace));
  CR_RETURN_IF_ERROR(map_store.Admit(rename.name().size()));
  Log(LogLevel::kInfo, "the table '{}' is renamed to '{}'", spec->name, rename.name());
  GiveName(map_store.Edit(), id, rename.name());
  return Ok();
}

Status CheckTakesName(const ClusterMap& map, const TableSpec& spec, std::string_view name,
                      bool replace) {
  const TableSpec* old = map.Find(map.TableNamed(name));
  if (old == nullptr) return Ok();
  if (!replace) return Fail(Code::kAlreadyExists, "the table '{}' exists; drop it first", name);
  if (old->dim == spec.dim && old->dense_size == spec.dense_size) return Ok();
  const auto shape = [](const TableSpec& table) {
    return table.dense() ? fmt::format("dense with {} keys of dim {}", table.dense_size, table.dim)
                         : fmt::format("sparse with dim {}", table.dim);
  };
  return Fail(Code::kAlreadyExists,
              "the table '{}' is {}, so its readers could not go on with one that is {}; drop it "
              "first",
              name, shape(*old), shape(spec));
}

void GiveName(ClusterMap& draft, TableId table, const std::string& name) {
  TableInfo& info = draft.tables.at(table);
  if (const TableId old = draft.TableNamed(name); old != TableId{}) {
    Log(LogLevel::kInfo, "the table '{}' is replaced", name);
    const TableId lineage = draft.tables.at(old).lineage;
    info.lineage = lineage != TableId{} ? lineage : old;
    Remove(draft, old);
  }
  info.spec.name = name;
}

std::vector<TableId> StagedBy(const ClusterMap& map, SessionId session) {
  std::vector<TableId> staged;
  for (const auto& [id, table] : map.tables) {
    if (table.spec.staged_by == session) staged.push_back(id);
  }
  return staged;
}

void DropOrphanedTables(MapStore& map_store) {
  const ClusterMap& map = map_store.draft();
  for (auto next = map.tables.begin(); next != map.tables.end();) {
    const auto& [id, table] = *next++;
    if (!table.spec.staged() || map.Find(table.spec.staged_by) != nullptr) continue;
    Log(LogLevel::kInfo, "the half-restored table '{}' is dropped: its session has ended",
        table.spec.name);
    Remove(map_store.Edit(), id);
  }
}

}  // namespace cr::membership
