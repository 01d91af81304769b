#include "worker/backup/restore.h"

#include <algorithm>

#include "worker/api/transfer.h"
#include "worker/backup/formats/messages.h"

namespace cr::backup {
namespace {

using Step = chainring::TransferProgress::Step;

TableSpecs Choose(const TableSpecs& saved, const std::vector<std::string>& names,
                  const std::string& new_name, const OptionNames& options) {
  TableSpecs chosen = names.empty() ? saved : TableSpecs();
  for (const std::string& name : names) {
    const auto found = std::find_if(saved.begin(), saved.end(),
                                    [&](const auto& table) { return table.second.name == name; });
    if (found == saved.end()) {
      throw BadInput("the snapshot has no table {}; it has {}", Quoted(name),
                     DescribeTables(NamesOf(saved)));
    }
    chosen.insert(*found);
  }
  if (new_name.empty()) return chosen;
  if (chosen.size() != 1) {
    throw BadInput("{} names one table, so choose one with {}; the snapshot has {}",
                   options.new_name, options.tables, DescribeTables(NamesOf(saved)));
  }
  RequireValid(CheckName("table", new_name));
  chosen.begin()->second.name = new_name;
  return chosen;
}

// The progress of the staged tables' jobs, under those tables' new ids and with no chunk leased.
std::vector<InputInfo> InputsToPublish(const Manifest& manifest,
                                       const std::map<TableId, TableId>& staged) {
  std::vector<InputInfo> inputs;
  for (InputInfo input : manifest.inputs) {
    if (!staged.contains(input.table)) continue;
    input.table = staged.at(input.table);
    for (InputInfo::Lease& lease : input.open) lease.worker = {};
    inputs.push_back(std::move(input));
  }
  return inputs;
}

}  // namespace

Restore::Restore(const Task& task, const std::string& folder,
                 const std::vector<std::string>& tables, const std::string& new_name, bool replace)
    : task_(task),
      reader_(folder),
      tables_(Choose(reader_.manifest().tables, tables, new_name, task.option_names)),
      replace_(replace) {}

void Restore::CheckNames(const chainring::Client& client) const {
  const ClusterMap map = worker::CurrentMap(client);
  for (const auto& [id, spec] : tables_) {
    if (replace_ || map.TableNamed(spec.name) == TableId{}) continue;
    throw BadInput(
        "table '{}' already exists, so nothing was restored; give {}, or choose tables with {} and "
        "another name with {}",
        spec.name, task_.option_names.replace, task_.option_names.tables,
        task_.option_names.new_name);
  }
}

void Restore::CheckFiles() {
  if (!files_checked_) ReadAll(Step::kChecking, [](TableId, const worker::Page&) {});
  files_checked_ = true;
}

void Restore::ReadAll(Step step, SnapshotReader::Visitor visit) const {
  const std::uint64_t total = reader_.manifest().bytes();
  std::uint64_t bytes = 0;
  reader_.Read([&](TableId table, const worker::Page& page) {
    task_.ThrowIfInterrupted();
    visit(table, page);
    const std::uint64_t before = std::exchange(bytes, bytes + page.bytes.size());
    if (before / kMiB != bytes / kMiB) task_.Report({step, bytes, total});
  });
}

chainring::SnapshotInfo Restore::Into(const chainring::Client& client) {
  constexpr std::string_view kOutcome = "nothing was restored";
  try {
    // A name that is taken is reported before the long read.
    CheckNames(client);
  } catch (const chainring::Timeout& error) {
    task_.Fail(error, kOutcome);
  }
  CheckFiles();

  worker::Loader loader(client, replace_);
  std::map<TableId, TableId> staged;
  try {
    for (const auto& [id, spec] : tables_) staged[id] = loader.Stage(spec);
    ReadAll(Step::kLoading, [&](TableId table, const worker::Page& page) {
      if (const auto to = staged.find(table); to != staged.end()) loader.Load(to->second, page);
    });
    loader.Flush();
    task_.ThrowIfInterrupted();
  } catch (const chainring::Error& error) {
    task_.Fail(error, kOutcome);
  }
  const Manifest& manifest = reader_.manifest();
  loader.Publish(InputsToPublish(manifest, staged));

  for (const auto& [id, spec] : tables_) {
    if (spec.retention.ttl == Duration{}) continue;
    task_.Note(
        fmt::format("table '{}' keeps its ttl: rows that are not pushed for {:g} s are deleted",
                    spec.name, chainring::Seconds(spec.retention.ttl).count()));
  }
  return {NamesOf(tables_), manifest.began, manifest.bytes()};
}

}  // namespace cr::backup
