#include "cli/transfer/import_source.h"

#include <algorithm>

#include "cli/output/errors.h"
#include "cli/transfer/row_parser.h"
#include "learn/text/lines.h"
#include "learn/text/text.h"

namespace cr::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kLinesAtOnce = 16384;
constexpr std::size_t kMetadataLinesMax = 64;

class FileSource final : public learn::Source {
 public:
  explicit FileSource(const File& file) : file_(file), size_(file.Size()) {}

  std::size_t Read(std::span<char> out) override {
    out = out.first(std::min<std::uint64_t>(out.size(), size_ - offset_));
    file_.ReadAt(std::exchange(offset_, offset_ + out.size()), std::as_writable_bytes(out));
    return out.size();
  }

 private:
  const File& file_;
  const std::uint64_t size_;
  std::uint64_t offset_ = 0;
};

bool StartsAsTensors(learn::Source& source) {
  std::array<char, kTensorsSniffBytes> start{};
  std::size_t size = 0;
  for (std::size_t more = 1; more > 0 && size < start.size(); size += more) {
    more = source.Read(std::span(start).subspan(size));
  }
  return IsSafetensors({start.data(), size});
}

File CopyOf(const learn::Input& input, const learn::StopCheck& stop) {
  const fs::path folder = fs::temp_directory_path();
  File copy = File::Scratch(
      folder, fmt::format("{} (as copied to {})", input.name, learn::Printable(folder.native())));
  const std::unique_ptr<learn::Source> source = input.open(stop);
  std::vector<char> buffer(kMiB);
  for (std::uint64_t offset = 0; const std::size_t size = source->Read(buffer); offset += size) {
    copy.WriteAt(offset, BytesOf(buffer).first(size));
  }
  return copy;
}

// One text file: rows, perhaps between the comments that an export has.
class TextReader {
 public:
  TextReader(std::unique_ptr<learn::Source> source, const std::string& name,
             const std::function<void(const std::string&)>& note)
      : name_(name), note_(note), lines_(std::move(source), name) {}

  void Read(BatchVisitor visit) {
    learn::Records records;
    while (lines_.Next(kLinesAtOnce, learn::LineReader::Wait::kForAll, records)) {
      for (std::size_t i = 0; i < records.size(); ++i) {
        Take(records[i], records.places[i].line, visit);
      }
    }
    parser().Finish();
    if (info_ && !ended_) {
      throw BadUsage("{} is cut short: it lacks the line \"{}\" that ends an export", name_,
                     kLastLine);
    }
    if (batch_.size() > 0) visit(batch_);
  }

  const std::optional<ExportInfo>& info() const { return info_; }
  std::uint32_t dim() { return parser().dim(); }

 private:
  // Made once the comments at the top have been read.
  RowParser& parser() {
    if (parser_) return *parser_;
    info_ = FromMetadata(metadata_, name_);
    RowParser::Options options{.deletions = true, .note = note_};
    if (info_) options.dim = info_->spec.dim;
    return parser_.emplace(name_, std::move(options));
  }

  void Take(std::string_view line, std::uint64_t number, BatchVisitor visit) {
    if (const std::string_view text = learn::Trim(line); text.starts_with('#')) {
      return TakeComment(text, number);
    }
    const RowParser::Line kind = parser().Parse(line, number);
    if (kind == RowParser::Line::kNothing) return;
    const Key key = parser_->key();
    // A batch erases first, which must not undo the order of two lines for one key.
    const bool deleted = kind == RowParser::Line::kDeleted;
    if (batch_.size() >= worker::BatchRows(parser_->dim()) ||
        (deleted && !batch_.keys.empty() && key <= greatest_)) {
      visit(batch_);
      batch_.Clear();
    }
    if (deleted) return batch_.erased.push_back(key);
    greatest_ = batch_.keys.empty() ? key : std::max(greatest_, key);
    batch_.keys.push_back(key);
    batch_.values.insert(batch_.values.end(), parser_->values().begin(), parser_->values().end());
  }

  void TakeComment(std::string_view text, std::uint64_t number) {
    const std::size_t colon = std::min(text.find(':'), text.size());
    const std::string name(learn::Trim(text.substr(1, colon - 1)));
    const std::string_view value = learn::Trim(text.substr(std::min(colon + 1, text.size())));
    if (name == kLastLine.substr(2)) ended_ = true;
    if (name == "format" && value == kExportFormat && (info_ || metadata_.contains(name))) {
      throw BadUsage("{}, line {}: another export begins here; import them one at a time", name_,
                     number);
    }
    if (!parser_ && metadata_.size() < kMetadataLinesMax) metadata_.emplace(name, value);
  }

  const std::string& name_;
  const std::function<void(const std::string&)>& note_;
  learn::LineReader lines_;
  Metadata metadata_;
  std::optional<ExportInfo> info_;
  std::optional<RowParser> parser_;
  bool ended_ = false;
  worker::RowBatch batch_;
  Key greatest_ = 0;  // Of the batch's rows.
};

}  // namespace

ImportSource::ImportSource(const std::string& path, learn::StopCheck stop)
    : stop_(std::move(stop)) {
  if (std::error_code error; fs::exists(fs::path(path) / "arc-00000.rows", error)) {
    throw BadUsage("{} is a snapshot, which `restore` reads", learn::Printable(path));
  }
  for (const learn::Input& input : learn::ListInputs({&path, 1})) {
    parts_.push_back(Prepare(input, path));
  }
}

ImportSource::Part ImportSource::Prepare(const learn::Input& input, const std::string& path) const {
  Part part{input};
  if (input.pipe) part.file.emplace(CopyOf(input, stop_));
  const std::unique_ptr<learn::Source> source =
      part.file ? std::make_unique<FileSource>(*part.file) : input.open(stop_);
  // By its name too, so that one whose start is damaged is said to be that.
  part.tensors = StartsAsTensors(*source) || input.name.ends_with(".safetensors");
  if (part.tensors && !part.file) {
    const bool direct = path != "-" && fs::is_regular_file(path);
    part.file.emplace(direct ? File::Open(path) : CopyOf(input, stop_));
  }
  return part;
}

ImportSource::Contents ImportSource::Read(
    BatchVisitor visit, const std::function<void(const std::string&)>& note) const {
  Contents contents;
  const auto count = [&](const worker::RowBatch& batch) {
    if (stop_ && stop_()) throw learn::Stopped();
    contents.rows += batch.keys.size();
    contents.deleted += batch.erased.size();
    for (const auto* keys : {&batch.keys, &batch.erased}) {
      if (!keys->empty()) contents.greatest = std::max(contents.greatest, std::ranges::max(*keys));
    }
    visit(batch);
  };
  for (const Part& part : parts_) {
    const std::string& name = part.input.name;
    const auto read = [&](auto&& reader) {
      reader.Read(count);
      if (contents.info && reader.info()) {
        throw BadUsage("{} is a second export in the folder; import them one at a time", name);
      }
      if (contents.dim != 0 && reader.dim() != 0 && reader.dim() != contents.dim) {
        throw BadUsage("{} has rows of dim {}, but the parts before it of dim {}", name,
                       reader.dim(), contents.dim);
      }
      if (reader.info()) contents.info = reader.info();
      contents.dim = std::max(contents.dim, reader.dim());
    };
    if (part.tensors) {
      read(TensorsReader(*part.file));
    } else {
      read(TextReader(part.file ? std::make_unique<FileSource>(*part.file) : part.input.open(stop_),
                      name, note));
    }
  }
  return contents;
}

}  // namespace cr::cli
