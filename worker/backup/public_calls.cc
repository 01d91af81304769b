// The calls of <chainring/chainring.h> that save and load tables.
#include "worker/api/sdk_state.h"
#include "worker/api/transfer.h"
#include "worker/backup/export.h"
#include "worker/backup/formats/export_file.h"
#include "worker/backup/formats/messages.h"
#include "worker/backup/import.h"
#include "worker/backup/restore.h"
#include "worker/backup/snapshot.h"

namespace chainring {
namespace {

namespace backup = cr::backup;
using internal::Access;

backup::Task TaskOf(const internal::ClientState& client, const TransferObserver& observer) {
  return {observer, client.driver.interrupt_check()};
}

// The system would stop at a zero byte, and so use another path than the one given.
void CheckPath(const std::string& path) {
  if (path.empty() || path.find('\0') != std::string::npos) {
    throw backup::BadInput("{} is not a path", backup::Quoted(path));
  }
}

}  // namespace

SnapshotInfo Client::Snapshot(const std::string& folder, const SnapshotOptions& options) {
  CheckPath(folder);
  return backup::SaveSnapshot(TaskOf(*Access::Of(*this), options.observer), *this, folder);
}

SnapshotInfo Client::Restore(const std::string& folder, const RestoreOptions& options) {
  CheckPath(folder);
  const backup::Task task = TaskOf(*Access::Of(*this), options.observer);
  return backup::Restore(task, folder, options.tables, options.new_name, options.replace)
      .Into(*this);
}

ImportResult Client::ImportTable(const std::string& name, const std::string& file,
                                 const ImportOptions& options) {
  backup::RequireValid(cr::CheckName("table", name));
  CheckPath(file);
  const backup::Task task = TaskOf(*Access::Of(*this), options.observer);
  const backup::ExportFile source(file);
  return backup::Import(task, source).Into(*this, name, options.merge);
}

ExportResult Table::Export(const std::string& file, const ExportOptions& options) const {
  CheckPath(file);
  const std::optional<backup::ExportFormat> format = backup::ExportFormat::Of(file);
  if (!format) {
    throw backup::BadInput("the name {} tells no format; end it in {}", backup::Quoted(file),
                           backup::kExportEndings);
  }
  backup::ExportScope scope{.token = options.token};
  if (options.since) scope.since = backup::Token::Parse(*options.since);
  return backup::ExportToFile(TaskOf(*Access::Of(*this).client, options.observer), *this, scope,
                              file, *format);
}

void Table::StopTracking() const { cr::worker::StopTracking(*this); }

}  // namespace chainring
