#include "worker/backup/import.h"

#include <algorithm>

#include "core/map/weights.h"
#include "worker/api/scan.h"
#include "worker/api/sdk_state.h"
#include "worker/api/transfer.h"
#include "worker/backup/formats/messages.h"
#include "worker/backup/import_history.h"

namespace cr::backup {
namespace {

using Contents = RowSource::Contents;
using worker::RowBatch;

void CheckFit(const TableSpec& table, const Contents& contents, const std::string& file) {
  if (contents.dim != 0 && contents.dim != table.dim) {
    throw BadInput("{} has {} a key, but table '{}' has dim {}", file,
                   Counted(contents.dim, "value"), table.name, table.dim);
  }
  if (table.dense() && contents.greatest >= table.dense_size) {
    throw BadInput("{} has the key {}, but table '{}' is dense, with the keys 0 to {}", file,
                   contents.greatest, table.name, table.dense_size - 1);
  }
  RequireValid(CheckWeightsFit(table.name, table.dtype, contents.key_of_largest,
                               {&contents.largest_value, 1}));
}

TableSpec NewSpec(const Task& task, const std::string& name, const Contents& contents,
                  const std::string& file) {
  if (contents.info && contents.info->since) {
    throw BadInput("{} is an increment, and there is no table '{}'; import the full export first",
                   file, name);
  }
  if (contents.dim == 0) {
    throw BadInput("{} has no rows to tell a new table's dim from; create the table first", file);
  }
  TableSpec spec = contents.info ? contents.info->spec : TableSpec{.dim = contents.dim};
  spec.name = name;
  CheckFit(spec, contents, file);
  // A copy gets no pushes, so these rules would delete the very rows that it was made to hold.
  if (spec.retention.any()) {
    task.Note(fmt::format("table '{}' keeps all its rows, where the exported one had {}", name,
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
ImportHistory::Attributes AttributesToTake(const Task& task, const TableSpec& table,
                                           const ExportInfo& file) {
  ImportHistory::Attributes taken = file.spec.attributes;
  ImportHistory::RemoveFrom(taken);
  for (const auto& [name, value] : taken) {
    const auto old = table.attributes.find(name);
    if (old == table.attributes.end() || old->second == value) continue;
    task.Note(fmt::format("the attribute {} of table '{}' is replaced by the file's", Quoted(name),
                          table.name));
  }
  // Under a scale or a loss that is left from another model, this one would predict wrongly.
  for (const auto& [name, value] : table.attributes) {
    const bool of_trainer = name.starts_with("scale.") || name.starts_with("input_") ||
                            name == "model_version" || name == "loss" || name == "label_scale" ||
                            name == "weight_scale";
    if (of_trainer && taken.contains("feature_hash")) taken.try_emplace(name);
  }
  return taken;
}

// An export lacks the rows that were never written, so a table must make those up as its source
// did.
void NoteOtherInitialRows(const Task& task, const TableSpec& table, const TableSpec& source) {
  const bool random = source.initializer.kind == InitializerKind::kUniform ||
                      source.initializer.kind == InitializerKind::kNormal;
  if (source.dense() ||
      (table.initializer == source.initializer && (!random || table.seed == source.seed)))
    return;
  task.Note(fmt::format(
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
  chainring::internal::ThrowIfError(status);
  return changed;
}

// Two imports at once would mix their rows, so each takes the only rank of a group.
chainring::Worker ExcludeOtherImports(chainring::Client& client, TableId table,
                                      const std::string& name) {
  try {
    return client.Join(fmt::format("import-{}", Raw(table)), {.size = 1, .rank = 0});
  } catch (const chainring::Error& error) {
    if (std::string_view(error.what()).find("is taken by") == std::string_view::npos) throw;
    throw Failure("another import into table '{}' is under way ({}); try again when it has ended",
                  name, error.what());
  }
}

// Writes a source that has been checked into one table. `map` is from before any write.
class TableWriter {
 public:
  TableWriter(const Task& task, chainring::Client& client, worker::Loader& loader,
              const ClusterMap& map, const RowSource& source, const Contents& contents)
      : task_(task),
        client_(client),
        loader_(loader),
        map_(map),
        source_(source),
        contents_(contents) {}

  // Rows that are gone because a full export lacks them.
  std::uint64_t removed() const { return removed_; }

  void Create(const TableSpec& spec) {
    const TableId staged = loader_.Stage(spec);
    OnFailureSay("no table was made", [&] { WriteRows(staged); });
    loader_.Publish({});
    FinishPublished(staged, spec.name);
  }

  // For a file that is no export, and so claims nothing about the table's other rows.
  void Edit(TableId table) {
    OnFailureSay(kImportAgain, [&] { WriteRows(table); });
  }

  // Fills a new table, with the settings and the jobs of the old one, and then swaps the two.
  void Replace(const chainring::Table& table) {
    TableSpec spec = SpecOf(table);
    NoteOtherInitialRows(task_, spec, contents_.info->spec);
    ImportHistory::RemoveFrom(spec.attributes);
    ImportHistory::Attributes attributes = AttributesToTake(task_, spec, *contents_.info);
    attributes.merge(ImportHistory{token()}.ToAttributes());
    for (const auto& [name, value] : attributes) {
      spec.attributes[name] = value;
    }
    std::erase_if(spec.attributes, [](const auto& entry) { return entry.second.empty(); });
    TableId staged{};
    std::optional<chainring::Worker> exclusion;
    OnFailureSay("the table is as it was", [&] {
      staged = loader_.Stage(spec);
      exclusion = ExcludeOtherImports(client_, staged, spec.name);
      std::vector<Key> keys;
      WriteRows(staged, &keys);
      CountAllBut(table, std::move(keys));
    });
    loader_.Publish(InputsOf(worker::IdOf(table), staged));
    FinishPublished(staged, spec.name);
  }

  void MergeFullExport(const chainring::Table& table) {
    OnFailureSay(kImportAgain, [&] {
      // A table that is half written must take no increment.
      table.Configure({.attributes = ImportHistory().ToAttributes()});
      WriteRows(worker::IdOf(table));
      Finish(table, {.reached = token(), .diverged = token().has_value()});
    });
  }

  void ApplyIncrement(const chainring::Table& table, bool merge) {
    ImportHistory history = ImportHistory::Of(SpecOf(table));
    history.CheckNext(table.Name(), *contents_.info);
    history.diverged = HasDiverged(table, history);
    if (history.diverged && !merge) {
      throw BadInput(
          "table '{}' may no longer equal export {}, since it was written to, merged into, "
          "restored, or given an increment with no token; import a full export, or give {} to "
          "keep what differs",
          table.Name(), history.reached->number, task_.option_names.merge);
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

  void OnFailureSay(std::string_view outcome, absl::FunctionRef<void()> step) const {
    try {
      step();
    } catch (const std::exception& error) {
      task_.Fail(error, outcome);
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
      throw BadInput("table '{}' may have lost imported rows in a rollback; import a full export",
                     table.Name());
    }
    // The writes of an unfinished import cannot be told from anybody else's.
    return history.diverged || (!history.unfinished && ChangedSince(table, baseline.number));
  }

  void WriteRows(TableId table, std::vector<Key>* keys = nullptr) {
    const std::uint64_t total = contents_.rows + contents_.deleted;
    std::uint64_t done = 0;
    if (keys != nullptr) keys->reserve(contents_.rows);
    const Contents written = source_.Read([&](const RowBatch& batch) {
      task_.ThrowIfInterrupted();
      loader_.Apply(table, batch);
      if (keys != nullptr) keys->insert(keys->end(), batch.keys.begin(), batch.keys.end());
      done += batch.size();
      task_.Report({chainring::TransferProgress::Step::kImporting, done, total});
    });
    if (written.rows != contents_.rows || written.deleted != contents_.deleted) {
      throw Failure("the file changed while it was read");
    }
    loader_.Flush();
    task_.ThrowIfInterrupted();
  }

  void CountAllBut(const chainring::Table& table, std::vector<Key> kept) {
    if (!std::ranges::is_sorted(kept)) std::ranges::sort(kept);
    auto next = kept.cbegin();
    std::vector<Key> others;
    table.Scan([&](std::span<const Key> keys, std::span<const float>) {
      task_.ThrowIfInterrupted();
      others.clear();
      const auto end = std::upper_bound(next, kept.cend(), keys.back());
      std::set_difference(keys.begin(), keys.end(), std::exchange(next, end), end,
                          std::back_inserter(others));
      removed_ += others.size();
      return true;
    });
  }

  // The progress of the jobs of table `from`, as that of table `to`.
  std::vector<InputInfo> InputsOf(TableId from, TableId to) const {
    std::vector<InputInfo> inputs;
    for (const auto& [id, input] : map_.inputs) {
      if (input.table == from) inputs.emplace_back(input).table = to;
    }
    return inputs;
  }

  void FinishPublished(TableId published, const std::string& name) const {
    if (!contents_.info || !token()) return;
    OnFailureSay("all rows are in use, but an increment needs the import to be run again", [&] {
      const chainring::Table table = chainring::internal::Pinned(client_.OpenTable(name));
      // A table that has replaced this one already has another history.
      if (worker::IdOf(table) == published) Finish(table, {.reached = token()});
    });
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
      changes.attributes.merge(AttributesToTake(task_, *before, *contents_.info));
    }
    table.Configure(changes);
  }

  const Task& task_;
  chainring::Client& client_;
  worker::Loader& loader_;
  const ClusterMap& map_;
  const RowSource& source_;
  const Contents& contents_;
  std::uint64_t removed_ = 0;
};

}  // namespace

Import::Import(const Task& task, const RowSource& source)
    : task_(task),
      source_(source),
      contents_(source.Read([&](const RowBatch&) { task.ThrowIfInterrupted(); },
                            [&](const std::string& remark) { task.Note(remark); })) {
  if (contents_.dim == 0 && contents_.deleted == 0) {
    throw BadInput("{} holds no rows", source.name());
  }
}

chainring::ImportResult Import::Into(chainring::Client& client, const std::string& name,
                                     bool merge) const {
  ClusterMap map;
  TableId existing{};
  std::optional<chainring::Table> table;
  std::shared_ptr<chainring::Worker> exclusion;
  try {
    map = worker::CurrentMap(client);
    existing = map.TableNamed(name);
    if (existing != TableId{}) CheckFit(*map.Find(existing), contents_, source_.name());
    if (existing != TableId{} && contents_.info) {
      table = chainring::internal::Pinned(client.OpenTable(name));
      exclusion = std::make_shared<chainring::Worker>(
          ExcludeOtherImports(client, worker::IdOf(*table), name));
      map = worker::CurrentMap(client);
    }
  } catch (const chainring::Timeout&) {
    task_.ThrowIfInterrupted();
    throw;
  }

  worker::Loader loader(client, /*replace=*/table.has_value());
  TableWriter writer(task_, client, loader, map, source_, contents_);
  try {
    if (existing == TableId{}) {
      writer.Create(NewSpec(task_, name, contents_, source_.name()));
    } else if (!table) {
      writer.Edit(existing);
    } else if (increment()) {
      writer.ApplyIncrement(*table, merge);
    } else if (merge) {
      writer.MergeFullExport(*table);
    } else {
      writer.Replace(*table);
    }
  } catch (...) {
    // Writes that are still queued will be applied. Other imports stay excluded until then, or
    // those writes could overwrite the rows of a later import.
    loader.KeepUntilWritesEnd(std::move(exclusion));
    throw;
  }
  return {existing == TableId{}, contents_.rows, contents_.deleted, writer.removed()};
}

}  // namespace cr::backup
