// The command that writes a table's weights, or their changes, to a file.
#include "cli/cluster/connection.h"
#include "cli/commands/transfers.h"
#include "cli/output/errors.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "cli/transfer/import_history.h"
#include "cli/transfer/import_source.h"
#include "cli/transfer/row_parser.h"
#include "learn/text/text.h"
#include "worker/api/scan.h"
#include "worker/api/transfer.h"

namespace cr::cli {
namespace {

using worker::RowBatch;

constexpr char kTensors = 0;

// What lies between the cells of a text file with this name, or kTensors.
char SeparatorFor(const std::string& file) {
  const std::string ending = learn::FoldCase(std::filesystem::path(file).extension().native());
  if (file == "-" || ending == ".txt") return ' ';
  if (ending == ".tsv") return '\t';
  if (ending == ".csv") return ',';
  if (ending == ".safetensors") return kTensors;
  throw BadUsage(
      "the name {} tells no format; end it in .safetensors, .txt, .tsv or .csv, or give - for text "
      "on standard output",
      learn::Quoted(file));
}

class TextWriter {
 public:
  // With no file, to standard output.
  TextWriter(File* file, char separator, const ExportInfo& info)
      : file_(file), separator_(separator), dim_(info.spec.dim) {
    for (const auto& [name, value] : ToMetadata(info)) {
      text_ += fmt::format("# {}: {}\n", name, value);
    }
  }

  void Add(const RowBatch& batch) {
    auto erased = batch.erased.begin();
    const auto add_erased = [&] {
      text_ += fmt::format("{}{}{}\n", *erased++, separator_, kDeletedWord);
    };
    for (std::size_t i = 0; i < batch.keys.size(); ++i) {
      while (erased != batch.erased.end() && *erased < batch.keys[i]) add_erased();
      text_ += std::to_string(batch.keys[i]);
      for (std::uint32_t j = 0; j < dim_; ++j) {
        AppendFloat(batch.values[i * dim_ + j], text_ += separator_);
      }
      text_ += '\n';
    }
    while (erased != batch.erased.end()) add_erased();
    Write();
  }

  void Finish(absl::FunctionRef<void()> /*interruption*/) {
    text_ += fmt::format("{}\n", kLastLine);
    Write();
  }

 private:
  void Write() {
    if (file_ == nullptr) {
      Print(text_);
    } else {
      file_->WriteAt(std::exchange(offset_, offset_ + text_.size()), BytesOf(text_));
    }
    text_.clear();
  }

  File* const file_;
  const char separator_;
  const std::uint32_t dim_;
  std::uint64_t offset_ = 0;
  std::string text_;
};

// One export, from the numbering to the last row.
class Export {
 public:
  Export(chainring::Client& client, const chainring::Table& table, const ExportFlags& flags)
      : client_(client), table_(table), id_(worker::IdOf(table)) {
    info_.since = flags.since;
    const ClusterMap map = CheckedMap();
    rollback_ = map.root.rollback;
    info_.spec = *map.Find(id_);
    ImportHistory::RemoveFrom(info_.spec.attributes);
    if (flags.no_token || flags.stop_tracking) return;
    info_.token = Token{map.cluster, id_, worker::BeginExport(table), rollback_.version};
  }

  const ExportInfo& info() const { return info_; }
  std::uint64_t rows() const { return rows_; }
  std::uint64_t deleted() const { return deleted_; }

  template <typename Writer>
  void WriteTo(Writer writer) {
    ProgressLine progress;
    Scan([&](const RowBatch& batch) {
      ThrowIfStopped();
      progress.Clear();
      writer.Add(batch);
      rows_ += batch.keys.size();
      deleted_ += batch.erased.size();
      progress.Show("exporting", -1, Counted(rows_, "row"));
      return true;
    });
    worker::CheckNoRollback(rollback_, CheckedMap().root.rollback, "export");
    writer.Finish(ThrowIfStopped);
  }

 private:
  chainring::InvalidArgument BadToken(std::string_view fault) const {
    return BadUsage("the token {}; make a full export of table '{}', without --since", fault,
                    table_.Name());
  }

  ClusterMap CheckedMap() const {
    ClusterMap map = worker::CurrentMap(client_);
    if (map.Find(id_) == nullptr) throw Failure("table '{}' has been dropped", table_.Name());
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
    OrThrow(status);
  }

  chainring::Client& client_;
  const chainring::Table& table_;
  const TableId id_;
  ExportInfo info_;
  Rollback rollback_;
  std::uint64_t rows_ = 0;
  std::uint64_t deleted_ = 0;
};

void Report(const ClientFlags& client, const Export& done, const std::string& file) {
  const ExportInfo& info = done.info();
  const auto token = info.token ? std::optional(info.token->text()) : std::nullopt;
  if (client.json) {
    return Announce(Json::Object({{"table", info.spec.name},
                                  {"file", file},
                                  {"rows", done.rows()},
                                  {"deleted", done.deleted()},
                                  {"token", token}})
                        .text());
  }
  Note(fmt::format("exported {}{}{}", Counted(done.rows(), "row"),
                   info.since ? " and " + Counted(done.deleted(), "deleted key") : "",
                   token ? "; the token for --since is" : ""));
  // Alone on its line, for a script to take.
  if (token) file == "-" ? Note(*token) : Announce(*token);
}

}  // namespace

void RunExport(const ClientFlags& client, const std::string& name, const ExportFlags& flags) {
  if (flags.file.empty()) {
    if (!flags.stop_tracking || flags.since) throw BadUsage("give the FILE to write");
    Connection connection(client);
    worker::StopTracking(connection.client().OpenTable(name));
    return Announce(client.json ? Json::Object({{"table", name}}).text()
                                : fmt::format("changes to table '{}' are not tracked now", name));
  }
  if (flags.file == "-" && client.json) {
    throw BadUsage("the rows and --json cannot both have standard output; give a file's name");
  }
  const char separator = SeparatorFor(flags.file);
  Connection connection(client);
  const chainring::Table table = connection.client().OpenTable(name);
  std::optional<NewFile> out;
  if (flags.file != "-") {
    PrepareToTransfer();
    out.emplace(flags.file);
  }
  Export run(connection.client(), table, flags);
  try {
    if (separator == kTensors) {
      run.WriteTo(TensorsWriter(*out, run.info()));
    } else {
      run.WriteTo(TextWriter(out ? &out->file() : nullptr, separator, run.info()));
    }
  } catch (const chainring::InvalidArgument&) {
    throw;
  } catch (const chainring::Error& error) {
    throw Failure("{}; {}", CauseOf(error),
                  out ? "no file was written" : "the output is cut short");
  }
  if (out) out->Commit();
  if (flags.stop_tracking) worker::StopTracking(table);
  Report(client, run, flags.file);
}

}  // namespace cr::cli
