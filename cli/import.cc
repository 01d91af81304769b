// The command that sets a table's rows from a file.
#include "cli/connection.h"
#include "cli/errors.h"
#include "cli/json.h"
#include "cli/terminal.h"
#include "cli/transfer/import_source.h"
#include "cli/transfers.h"
#include "learn/text.h"
#include "worker/transfer.h"

namespace cr::cli {
namespace {

using Contents = ImportSource::Contents;
using worker::RowBatch;

// An increment that is applied out of turn would leave the table wrong, and nothing to show it.
void CheckTurn(const TableSpec& table, const ExportInfo& file) {
  const auto mark = table.attributes.find(kImportedAttribute);
  if (!file.since || mark == table.attributes.end()) return;
  const Token have = Token::Parse(mark->second);
  const Token& since = *file.since;
  if (since.cluster != have.cluster || since.table != have.table) {
    throw BadUsage("the file is an increment of another table than the one that '{}' is a copy of",
                   table.name);
  }
  if (since.number > have.number) {
    throw BadUsage(
        "the file holds the changes since export {}, but table '{}' has come only to export {}; "
        "import the increment since {} first",
        since.number, table.name, have.number, have.text());
  }
  if (file.token && file.token->number < have.number) {
    throw BadUsage("the file is export {}, but table '{}' already has the later export {}",
                   file.token->number, table.name, have.number);
  }
}

void CheckFit(const TableSpec& table, const Contents& contents, const std::string& file) {
  if (contents.dim != 0 && contents.dim != table.dim) {
    throw BadUsage("{} has {} a key, but table '{}' has dim {}", file,
                   Counted(contents.dim, "value"), table.name, table.dim);
  }
  if (table.dense() && contents.greatest >= table.dense_size) {
    throw BadUsage("{} has the key {}, but table '{}' is dense, with the keys 0 to {}", file,
                   contents.greatest, table.name, table.dense_size - 1);
  }
  if (contents.info) CheckTurn(table, *contents.info);
}

TableSpec NewSpec(const std::string& name, const Contents& contents, const std::string& file) {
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
  if (contents.info && contents.info->since) {
    Note(fmt::format("{} is an increment, so the new table '{}' has only the rows that changed",
                     file, name));
  } else if (contents.info && contents.info->token) {
    spec.attributes[kImportedAttribute] = contents.info->token->text();
  }
  return spec;
}

// The rows mean what the file's attributes say, so the table takes those too.
chainring::TableChanges ChangesFor(const TableSpec& table, const ExportInfo& file) {
  chainring::TableChanges changes;
  for (const auto& [name, value] : file.spec.attributes) {
    const auto old = table.attributes.find(name);
    if (old != table.attributes.end() && old->second == value) continue;
    if (old != table.attributes.end()) {
      Note(fmt::format("the attribute {} of table '{}' is replaced by the file's",
                       learn::Quoted(name), table.name));
    }
    changes.attributes[name] = value;
  }
  const bool marked = table.attributes.contains(kImportedAttribute);
  if (file.token && (marked || !file.since)) {
    changes.attributes[kImportedAttribute] = file.token->text();
  } else if (marked && !file.since) {
    changes.attributes[kImportedAttribute] = "";
  }
  return changes;
}

void Write(const ImportSource& source, const Contents& checked, TableId table,
           worker::Loader& loader, std::string_view if_it_fails) {
  ProgressLine progress;
  std::uint64_t done = 0;
  try {
    const Contents written = source.Read([&](const RowBatch& batch) {
      loader.Apply(table, batch);
      done += batch.size();
      progress.Show("importing",
                    static_cast<double>(done) / static_cast<double>(checked.rows + checked.deleted),
                    Counted(done, "row"));
    });
    if (written.rows != checked.rows || written.deleted != checked.deleted) {
      throw Failure("the file changed while it was read");
    }
    loader.Flush();
    ThrowIfStopped();
  } catch (const std::exception& error) {
    throw Failure("{}; {}", CauseOf(error), if_it_fails);
  }
}

}  // namespace

void RunImport(const ClientFlags& flags, const std::string& name, const std::string& path) {
  OrThrow(CheckName("table", name));
  const std::string file = path == "-" ? "standard input" : learn::Printable(path);
  const ImportSource source(path, [] { return StopRequested().load(); });
  const Contents contents = source.Read([](const RowBatch&) {}, Note);
  if (contents.dim == 0 && contents.deleted == 0) throw BadUsage("{} holds no rows", file);

  Connection connection(flags, Connection::IfNoCluster::kCreate);
  chainring::Client& client = connection.client();
  const ClusterMap map = worker::CurrentMap(client);
  const TableId existing = map.TableNamed(name);
  PrepareToTransfer();
  worker::Loader loader(client);
  if (existing == TableId{}) {
    const TableId staged = loader.Stage(NewSpec(name, contents, file));
    Write(source, contents, staged, loader, "no table was made");
    loader.Publish({});
  } else {
    const TableSpec& spec = *map.Find(existing);
    CheckFit(spec, contents, file);
    Write(source, contents, existing, loader, "some rows may have been set, so import it again");
    if (contents.info) {
      const chainring::TableChanges changes = ChangesFor(spec, *contents.info);
      if (!changes.attributes.empty()) client.OpenTable(name).Configure(changes);
    }
  }
  const bool created = existing == TableId{};
  Announce(
      flags.json
          ? Json::Object({{"table", name},
                          {"created", created},
                          {"rows", contents.rows},
                          {"deleted", contents.deleted}})
                .text()
          : fmt::format("set {}{} in {}table '{}'", Counted(contents.rows, "row"),
                        contents.deleted == 0 ? "" : " and deleted " + Grouped(contents.deleted),
                        created ? "the new " : "", name));
}

}  // namespace cr::cli
