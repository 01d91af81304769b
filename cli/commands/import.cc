// The command that sets a table's rows from a file.
#include <algorithm>

#include "cli/cluster/connection.h"
#include "cli/commands/transfers.h"
#include "cli/output/errors.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "cli/transfer/import_history.h"
#include "cli/transfer/import_source.h"
#include "learn/text/text.h"
#include "worker/api/scan.h"
#include "worker/api/transfer.h"

namespace cr::cli {
namespace {

using Contents = ImportSource::Contents;
using worker::RowBatch;

void CheckFit(const TableSpec& table, const Contents& contents, const std::string& file) {
  if (contents.dim != 0 && contents.dim != table.dim) {
    throw BadUsage("{} has {} a key, but table '{}' has dim {}", file,
                   Counted(contents.dim, "value"), table.name, table.dim);
  }
  if (table.dense() && contents.greatest >= table.dense_size) {
    throw BadUsage("{} has the key {}, but table '{}' is dense, with the keys 0 to {}", file,
                   contents.greatest, table.name, table.dense_size - 1);
  }
}

TableSpec NewSpec(const std::string& name, const Contents& contents, const std::string& file) {
  if (contents.info && contents.info->since) {
    throw BadUsage("{} is an increment, and there is no table '{}'; import the full export first",
                   file, name);
  }
  if (contents.dim == 0) {
    throw BadUsage("{} has no rows to tell a new table's dim from; create the table first", file);
  }
  TableSpec spec = contents.info ? contents.info->spec : TableSpec{.dim = contents.dim};
  spec.name = name;
  CheckFit(spec, contents, file);
  // A copy gets no pushes, so these rules would delete the very rows that it was made to hold.
  if (spec.retention.any()) {
    Note(fmt::format("table '{}' keeps all its rows, where the exported one had {}", name,
                     Describe(std::exchange(spec.retention, {}))));
  }
  ImportHistory::RemoveFrom(spec.attributes);
  if (contents.info && contents.info->token) {
    spec.attributes.merge(ImportHistory{contents.info->token}.ToAttributes());
    std::erase_if(spec.attributes, [](const auto& entry) { return entry.second.empty(); });
  }
  return spec;
}

// The rows mean what the file's attributes say, so the table takes those too.
ImportHistory::Attributes AttributesToTake(const TableSpec& table, const ExportInfo& file) {
  ImportHistory::Attributes taken = file.spec.attributes;
  ImportHistory::RemoveFrom(taken);
  for (const auto& [name, value] : taken) {
    const auto old = table.attributes.find(name);
    if (old == table.attributes.end() || old->second == value) continue;
    Note(fmt::format("the attribute {} of table '{}' is replaced by the file's",
                     learn::Quoted(name), table.name));
  }
  return taken;
}

// An export lacks the rows that were never written, so a table must make those up as its source
// did.
void NoteOtherInitialRows(const TableSpec& table, const TableSpec& source) {
  const bool random = source.initializer.kind == InitializerKind::kUniform ||
                      source.initializer.kind == InitializerKind::kNormal;
  if (source.dense() ||
      (table.initializer == source.initializer && (!random || table.seed == source.seed)))
    return;
  Note(fmt::format(
      "keys with no row read as {} with seed {} in table '{}', but as {} with seed {} in "
      "the exported table; import under a new name for an exact copy",
      Describe(table.initializer), table.seed, table.name, Describe(source.initializer),
      source.seed));
}

// Whether any row may have been written or erased since the table's own export of that number.
bool ChangedSince(const chainring::Table& table, std::uint32_t number) {
  bool changed = false;
  const Status status = worker::ScanPages(table, kAllKeys, number, [&](const RowBatch&) {
    changed = true;
    return false;
  });
  if (status.code() == Code::kOutOfRange) return true;
  OrThrow(status);
  return changed;
}

// One file's way into one table. The file has been checked, and `map` is from before any write.
class Import {
 public:
  Import(chainring::Client& client, const ClusterMap& map, const ImportSource& source,
         const Contents& contents)
      : client_(client), map_(map), source_(source), contents_(contents), loader_(client) {}

  // Rows that were erased because a full export lacks them.
  std::uint64_t removed() const { return removed_; }

  void Create(const TableSpec& spec) {
    const TableId staged = loader_.Stage(spec);
    OnFailureSay("no table was made", [&] { WriteRows(staged); });
    loader_.Publish({});
    if (!contents_.info || !contents_.info->token) return;
    OnFailureSay(kImportAgain, [&] { Finish(client_.OpenTable(spec.name), {.reached = token()}); });
  }

  // For a file that is no export, and so claims nothing about the table's other rows.
  void Edit(TableId table) {
    OnFailureSay(kImportAgain, [&] { WriteRows(table); });
  }

  void ApplyFullExport(const chainring::Table& table, bool merge) {
    if (!merge) NoteOtherInitialRows(SpecOf(table), contents_.info->spec);
    OnFailureSay(kImportAgain, [&] {
      // A table that is half replaced must take no increment.
      table.Configure({.attributes = ImportHistory().ToAttributes()});
      std::vector<Key> keys;
      WriteRows(worker::IdOf(table), merge ? nullptr : &keys);
      if (!merge) EraseAllBut(table, std::move(keys));
      Finish(table, {.reached = token(), .diverged = merge && token()});
    });
  }

  void ApplyIncrement(const chainring::Table& table, bool merge) {
    ImportHistory history = ImportHistory::Of(SpecOf(table));
    history.CheckNext(table.Name(), *contents_.info);
    history.diverged = HasDiverged(table, history);
    if (history.diverged && !merge) {
      throw BadUsage(
          "table '{}' may no longer equal export {}, since it was written to, merged into, "
          "restored, or given an increment with no token; import a full export, or give --merge to "
          "keep what differs",
          table.Name(), history.reached->number);
    }
    OnFailureSay(kImportAgain, [&] {
      history.unfinished = token() ? token()->number : 0;
      table.Configure({.attributes = history.ToAttributes()});
      WriteRows(worker::IdOf(table));
      // An increment with no token takes the table to a point that no later one can name.
      Finish(table, {.reached = token() ? token() : history.reached,
                     .diverged = history.diverged || !token()});
    });
  }

 private:
  static constexpr std::string_view kImportAgain =
      "some rows may have been set, so import it again";

  static void OnFailureSay(std::string_view outcome, absl::FunctionRef<void()> step) {
    try {
      step();
    } catch (const std::exception& error) {
      throw Failure("{}; {}", CauseOf(error), outcome);
    }
  }

  const std::optional<Token>& token() const { return contents_.info->token; }
  const TableSpec& SpecOf(const chainring::Table& table) const {
    const TableSpec* spec = map_.Find(worker::IdOf(table));
    if (spec == nullptr) throw Failure("table '{}' has just been replaced", table.Name());
    return *spec;
  }

  bool HasDiverged(const chainring::Table& table, const ImportHistory& history) const {
    if (!history.baseline) return history.diverged;
    const Token& baseline = *history.baseline;
    if (baseline.cluster != map_.cluster || baseline.table != worker::IdOf(table)) return true;
    if (baseline.rollback != map_.root.rollback.version) {
      throw BadUsage("table '{}' may have lost imported rows in a rollback; import a full export",
                     table.Name());
    }
    // The writes of an unfinished import cannot be told from anybody else's.
    return history.diverged || (!history.unfinished && ChangedSince(table, baseline.number));
  }

  void WriteRows(TableId table, std::vector<Key>* keys = nullptr) {
    ProgressLine progress;
    const auto total = static_cast<double>(contents_.rows + contents_.deleted);
    std::uint64_t done = 0;
    if (keys != nullptr) keys->reserve(contents_.rows);
    const Contents written = source_.Read([&](const RowBatch& batch) {
      loader_.Apply(table, batch);
      if (keys != nullptr) keys->insert(keys->end(), batch.keys.begin(), batch.keys.end());
      done += batch.size();
      progress.Show("importing", static_cast<double>(done) / total, Counted(done, "row"));
    });
    if (written.rows != contents_.rows || written.deleted != contents_.deleted) {
      throw Failure("the file changed while it was read");
    }
    loader_.Flush();
    ThrowIfStopped();
  }

  void EraseAllBut(const chainring::Table& table, std::vector<Key> kept) {
    if (!std::ranges::is_sorted(kept)) std::ranges::sort(kept);
    auto next = kept.cbegin();
    RowBatch others;
    table.Scan([&](std::span<const Key> keys, std::span<const float>) {
      ThrowIfStopped();
      others.Clear();
      const auto end = std::upper_bound(next, kept.cend(), keys.back());
      std::set_difference(keys.begin(), keys.end(), std::exchange(next, end), end,
                          std::back_inserter(others.erased));
      loader_.Apply(worker::IdOf(table), others);
      removed_ += others.size();
      return true;
    });
    loader_.Flush();
  }

  // Numbers an export of the table itself, and leaves its changes tracked only if they were.
  Token TakeBaseline(const chainring::Table& table) const {
    const TableId id = worker::IdOf(table);
    const TableSpec* before = map_.Find(id);
    const std::uint32_t number = worker::BeginExport(table);
    if (before == nullptr || !before->exports.tracks()) worker::StopTracking(table);
    // Once a head has answered for this number, it counts every write as one since then.
    ChangedSince(table, number);
    return {map_.cluster, id, number, map_.root.rollback.version};
  }

  void Finish(const chainring::Table& table, ImportHistory history) const {
    if (history.reached) history.baseline = TakeBaseline(table);
    chainring::TableChanges changes{.attributes = history.ToAttributes()};
    if (const TableSpec* before = map_.Find(worker::IdOf(table))) {
      changes.attributes.merge(AttributesToTake(*before, *contents_.info));
    }
    table.Configure(changes);
  }

  chainring::Client& client_;
  const ClusterMap& map_;
  const ImportSource& source_;
  const Contents& contents_;
  worker::Loader loader_;
  std::uint64_t removed_ = 0;
};

// Two imports at once would mix their rows, so each takes the only rank of a group.
chainring::Worker ExcludeOtherImports(chainring::Client& client, const chainring::Table& table) {
  try {
    return client.Join(fmt::format("import-{}", Raw(worker::IdOf(table))), {.size = 1, .rank = 0});
  } catch (const chainring::Error& error) {
    if (std::string_view(error.what()).find("is taken by") == std::string_view::npos) throw;
    throw Failure("another import into table '{}' is under way ({}); try again when it has ended",
                  table.Name(), error.what());
  }
}

}  // namespace

void RunImport(const ClientFlags& flags, const std::string& name, const std::string& path,
               bool merge) {
  OrThrow(CheckName("table", name));
  const std::string file = path == "-" ? "standard input" : learn::Printable(path);
  const ImportSource source(path, [] { return StopRequested().load(); });
  const Contents contents = source.Read([](const RowBatch&) {}, Note);
  if (contents.dim == 0 && contents.deleted == 0) throw BadUsage("{} holds no rows", file);
  const bool increment = contents.info && contents.info->since;

  // It outlives the connection, whose closing ends it even after a signal to stop.
  std::optional<chainring::Worker> exclusion;
  Connection connection(
      flags, increment ? Connection::IfNoCluster::kFail : Connection::IfNoCluster::kCreate);
  chainring::Client& client = connection.client();
  ClusterMap map = worker::CurrentMap(client);
  const TableId existing = map.TableNamed(name);
  const bool created = existing == TableId{};
  std::optional<chainring::Table> table;
  if (!created) CheckFit(*map.Find(existing), contents, file);
  if (!created && contents.info) {
    exclusion = ExcludeOtherImports(client, table.emplace(client.OpenTable(name)));
    map = worker::CurrentMap(client);
  }

  PrepareToTransfer();
  Import run(client, map, source, contents);
  if (created) {
    run.Create(NewSpec(name, contents, file));
  } else if (!table) {
    run.Edit(existing);
  } else if (increment) {
    run.ApplyIncrement(*table, merge);
  } else {
    run.ApplyFullExport(*table, merge);
  }
  const std::uint64_t erased = contents.deleted + run.removed();
  Announce(flags.json ? Json::Object({{"table", name},
                                      {"created", created},
                                      {"rows", contents.rows},
                                      {"deleted", contents.deleted},
                                      {"removed", run.removed()}})
                            .text()
                      : fmt::format("set {}{} in {}table '{}'", Counted(contents.rows, "row"),
                                    erased == 0 ? "" : " and deleted " + Grouped(erased),
                                    created ? "the new " : "", name));
}

}  // namespace cr::cli
