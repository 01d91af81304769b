// The command that writes a table's weights, or their changes, to a file.
#include "worker/backup/export.h"

#include "cli/cluster/connection.h"
#include "cli/commands/transfers.h"
#include "cli/output/errors.h"
#include "cli/output/json.h"
#include "learn/text/text.h"

namespace cr::cli {
namespace {

void Report(const ClientFlags& client, const std::string& table, const ExportFlags& flags,
            const chainring::ExportResult& done) {
  if (client.json) {
    return Announce(Json::Object({{"table", table},
                                  {"file", flags.file},
                                  {"rows", done.rows},
                                  {"deleted", done.deleted},
                                  {"token", done.token}})
                        .text());
  }
  Note(fmt::format("exported {}{}{}", Counted(done.rows, "row"),
                   flags.since ? " and " + Counted(done.deleted, "deleted key") : "",
                   done.token ? "; the token for --since is" : ""));
  // The token stands alone on its line, for a script to take.
  if (done.token) flags.file == "-" ? Note(*done.token) : Announce(*done.token);
}

}  // namespace

void RunExport(const ClientFlags& client, const std::string& name, const ExportFlags& flags) {
  if (flags.file.empty()) {
    if (!flags.stop_tracking || flags.since) throw BadUsage("give the FILE to write");
    Connection connection(client);
    connection.client().OpenTable(name).StopTracking();
    return Announce(client.json ? Json::Object({{"table", name}}).text()
                                : fmt::format("changes to table '{}' are not tracked now", name));
  }
  if (flags.file == "-" && client.json) {
    throw BadUsage("the rows and --json cannot both have standard output; give a file's name");
  }
  const std::optional<backup::ExportFormat> format = backup::ExportFormat::Of(flags.file);
  if (!format && flags.file != "-") {
    throw BadUsage(
        "the name {} tells no format; end it in {}, or give - for text on standard output",
        learn::Quoted(flags.file), backup::kExportEndings);
  }
  Connection connection(Interruptible(client));
  const chainring::Table table = connection.client().OpenTable(name);
  ProgressLine progress;
  const backup::Task task = CommandTask(progress);
  const backup::ExportScope scope{flags.since, !flags.no_token && !flags.stop_tracking};
  chainring::ExportResult done;
  if (format) {
    PrepareToTransfer();
    done = backup::ExportToFile(task, table, scope, flags.file, *format);
  } else {
    done = backup::ExportAsText(task, table, scope, [&](std::string_view text) {
      progress.Clear();
      Print(text);
    });
  }
  progress.Clear();
  if (flags.stop_tracking) table.StopTracking();
  Report(client, name, flags, done);
}

}  // namespace cr::cli
