#include "worker/backup/export.h"

#include <absl/strings/ascii.h>

#include "worker/api/scan.h"
#include "worker/api/sdk_state.h"
#include "worker/api/transfer.h"
#include "worker/backup/formats/messages.h"
#include "worker/backup/formats/safetensors.h"
#include "worker/backup/import_history.h"

namespace cr::backup {
namespace {

using worker::RowBatch;

// One export, from taking its number to its last row.
class Export {
 public:
  Export(const Task& task, const chainring::Table& table, const ExportScope& scope)
      : task_(task), table_(chainring::internal::Pinned(table)), id_(worker::IdOf(table_)) {
    info_.since = scope.since;
    const ClusterMap map = CheckedMap();
    rollback_ = map.root.rollback;
    info_.spec = *map.Find(id_);
    ImportHistory::RemoveFrom(info_.spec.attributes);
    if (!scope.token) return;
    info_.token = Token{map.cluster, id_, worker::BeginExport(table_), rollback_.version};
  }

  const ExportInfo& info() const { return info_; }

  // A failure's message ends in `outcome`.
  template <typename Writer>
  chainring::ExportResult WriteTo(Writer writer, std::string_view outcome) const {
    chainring::ExportResult result;
    if (info_.token) result.token = info_.token->text();
    try {
      Scan([&](const RowBatch& batch) {
        task_.ThrowIfInterrupted();
        writer.Add(batch);
        result.rows += batch.keys.size();
        result.deleted += batch.erased.size();
        task_.Report({chainring::TransferProgress::Step::kExporting, result.rows});
        return true;
      });
      worker::CheckNoRollback(rollback_, CheckedMap().root.rollback, "export");
      writer.Finish([&] { task_.ThrowIfInterrupted(); });
    } catch (const chainring::InvalidArgument&) {
      throw;
    } catch (const chainring::Error& error) {
      task_.Fail(error, outcome);
    }
    return result;
  }

 private:
  chainring::InvalidArgument BadToken(std::string_view fault) const {
    return BadInput("the token {}; make a full export of table '{}', without {}", fault,
                    table_.Name(), task_.option_names.since);
  }

  ClusterMap CheckedMap() const {
    ClusterMap map = worker::CurrentMap(table_);
    if (map.Find(id_) == nullptr) {
      throw chainring::NotFound(fmt::format("table '{}' has been dropped", table_.Name()));
    }
    const std::string fault = info_.since ? info_.since->Fault(map, id_) : "";
    if (!fault.empty()) throw BadToken(fault);
    return map;
  }

  void Scan(absl::FunctionRef<bool(const RowBatch&)> visit) const {
    if (!info_.since) {
      RowBatch batch;
      return table_.Scan([&](std::span<const Key> keys, std::span<const float> values) {
        batch.keys.assign(keys.begin(), keys.end());
        batch.values.assign(values.begin(), values.end());
        return visit(batch);
      });
    }
    const Status status = worker::ScanPages(table_, kAllKeys, info_.since->number, visit);
    if (status.code() == Code::kOutOfRange) {
      throw BadToken("is too old: the servers have forgotten some of the changes since");
    }
    chainring::internal::ThrowIfError(status);
  }

  const Task& task_;
  const chainring::Table table_;
  const TableId id_;
  ExportInfo info_;
  Rollback rollback_;
};

}  // namespace

std::optional<ExportFormat> ExportFormat::Of(const std::string& file) {
  const std::string ending =
      absl::AsciiStrToLower(std::filesystem::path(file).extension().native());
  if (ending == ".txt") return ExportFormat{' '};
  if (ending == ".tsv") return ExportFormat{'\t'};
  if (ending == ".csv") return ExportFormat{','};
  if (ending == ".safetensors") return ExportFormat{};
  return std::nullopt;
}

chainring::ExportResult ExportToFile(const Task& task, const chainring::Table& table,
                                     const ExportScope& scope, const std::string& file,
                                     ExportFormat format) {
  constexpr std::string_view kOutcome = "no file was written";
  // The file is opened first, so that an export which cannot be written starts no tracking.
  NewFile out(file);
  const Export run(task, table, scope);
  std::uint64_t offset = 0;
  const TextSink append = [&](std::string_view text) {
    out.file().WriteAt(std::exchange(offset, offset + text.size()), BytesOf(text));
  };
  chainring::ExportResult result =
      format.separator ? run.WriteTo(TextWriter(append, *format.separator, run.info()), kOutcome)
                       : run.WriteTo(TensorsWriter(out, run.info()), kOutcome);
  out.Commit();
  return result;
}

chainring::ExportResult ExportAsText(const Task& task, const chainring::Table& table,
                                     const ExportScope& scope, const TextSink& sink) {
  const Export run(task, table, scope);
  return run.WriteTo(TextWriter(sink, ' ', run.info()), "the output is cut short");
}

}  // namespace cr::backup
