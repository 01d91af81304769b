// The command that sets a table's rows from a file.
#include "worker/backup/import.h"

#include "cli/cluster/connection.h"
#include "cli/commands/transfers.h"
#include "cli/output/errors.h"
#include "cli/output/json.h"
#include "cli/transfer/import_source.h"

namespace cr::cli {

void RunImport(const ClientFlags& client, const std::string& name, const std::string& path,
               const ImportFlags& flags) {
  OrThrow(CheckName("table", name));
  ProgressLine progress;
  const backup::Task task = CommandTask(progress);
  const ImportSource source(path, task.interrupted, flags.encoding);
  const backup::Import checked(task, source);
  Connection connection(Interruptible(client), checked.increment()
                                                   ? Connection::IfNoCluster::kFail
                                                   : Connection::IfNoCluster::kCreate);
  PrepareToTransfer();
  const chainring::ImportResult done = checked.Into(connection.client(), name, flags.merge);
  progress.Clear();
  const std::uint64_t erased = done.deleted + done.removed;
  Announce(client.json ? Json::Object({{"table", name},
                                       {"created", done.created},
                                       {"rows", done.rows},
                                       {"deleted", done.deleted},
                                       {"removed", done.removed}})
                             .text()
                       : fmt::format("set {}{} in {}table '{}'", Counted(done.rows, "row"),
                                     erased == 0 ? "" : " and deleted " + Grouped(erased),
                                     done.created ? "the new " : "", name));
}

}  // namespace cr::cli
