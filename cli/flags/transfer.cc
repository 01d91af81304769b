#include "cli/commands/transfers.h"
#include "cli/flags/flags.h"

namespace cr::cli {
namespace {

class TransferCommands {
 public:
  TransferCommands(const Parser& root, CommandLine& line) : line_(line) {
    DefineSnapshots(root);
    DefineExports(root);
  }

 private:
  void DefineSnapshots(const Parser& root) {
    const Parser snapshot =
        root.Command("snapshot",
                     "Save all tables to a folder, while training goes on\n"
                     "With their updaters' state, their settings and the progress of their jobs.",
                     "chainring snapshot backups/monday");
    snapshot.Option("FOLDER", "", "New or empty", Store(path_), Count::kRequired);
    line_.AsClient(snapshot, [this](const ClientFlags& client) { RunSnapshot(client, path_); });

    const Parser restore = root.Command(
        "restore",
        "Load a snapshot's tables into a cluster of any size\n"
        "They come into use all at once. Without --replace, none of their names may exist.",
        "chainring restore backups/monday --table model --as monday");
    restore.Option("FOLDER", "", "As `snapshot` wrote it", Store(path_), Count::kRequired);
    restore.Option(
        "--table", "NAME", "Only this table; may be repeated (all)",
        [this](Text value) { restore_.tables.push_back(value); }, Count::kAny);
    restore.Option("--as", "NAME", "Another name for the one table", Store(restore_.as));
    restore.Switch("--replace", "Replace the tables that have those names; their readers go on",
                   [this] { restore_.replace = true; });
    line_.AsClient(restore,
                   [this](const ClientFlags& client) { RunRestore(client, path_, restore_); });
  }

  void DefineExports(const Parser& root) {
    const Parser to_file = root.Command(
        "export",
        "Write a table's keys and weights to a file\n"
        "Prints a token, with which a later export holds only what has changed. To that end the\n"
        "servers track the table's changes from then on, which takes memory and slows pushes.",
        "chainring export model model.safetensors");
    to_file.Option("NAME", "", "The table", Store(table_), Count::kRequired);
    to_file.Option("FILE", "", "Ends in .safetensors, .txt, .tsv or .csv; - is standard output",
                   Store(export_.file));
    to_file.Option("--since", "TOKEN", "Only the rows changed and deleted since that export",
                   Store(export_.since, backup::Token::Parse));
    to_file.Switch("--no-token", "Give no token, and start no tracking",
                   [this] { export_.no_token = true; });
    to_file.Switch("--stop-tracking", "End the tracking, and with it all tokens; needs no FILE",
                   [this] { export_.stop_tracking = true; });
    line_.AsClient(to_file,
                   [this](const ClientFlags& client) { RunExport(client, table_, export_); });

    const Parser from_file = root.Command(
        "import",
        "Set a table's rows from safetensors or text\n"
        "Checks the whole file first, and creates the table if there is none. A full export\n"
        "replaces the table in one step. Increments must follow it in order.",
        "chainring import model model.safetensors");
    from_file.Option("NAME", "", "The table", Store(table_), Count::kRequired);
    from_file.Option("FILE", "", "An export, or lines of \"KEY V1 .. Vdim\"; - is standard input",
                     Store(path_), Count::kRequired);
    from_file.Switch("--merge", "Keep the table's rows that do not come from the export",
                     [this] { import_.merge = true; });
    AddEncoding(from_file, import_.encoding);
    line_.AsClient(from_file, [this](const ClientFlags& client) {
      RunImport(client, table_, path_, import_);
    });
  }

  CommandLine& line_;
  std::string table_;
  std::string path_;
  RestoreFlags restore_;
  ExportFlags export_;
  ImportFlags import_;
};

}  // namespace

void DefineTransferCommands(const Parser& root, CommandLine& line) {
  line.Make<TransferCommands>(root, line);
}

}  // namespace cr::cli
