#include "cli/transfer/import_source.h"

#include <algorithm>

#include "cli/output/errors.h"
#include "cli/transfer/row_parser.h"
#include "learn/text/lines.h"
#include "learn/text/text.h"
#include "worker/backup/formats/safetensors.h"
#include "worker/backup/formats/text_format.h"

namespace cr::cli {
namespace {

namespace fs = std::filesystem;
using backup::File;
using Description = backup::RowSource::Description;

constexpr std::size_t kLinesAtOnce = 16384;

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
  std::array<char, backup::kTensorsSniffBytes> start{};
  std::size_t size = 0;
  for (std::size_t more = 1; more > 0 && size < start.size(); size += more) {
    more = source.Read(std::span(start).subspan(size));
  }
  return backup::IsSafetensors({start.data(), size});
}

File CopyOf(const learn::Input& input, const learn::StopCheck& stop) {
  const fs::path folder = fs::temp_directory_path();
  File copy = File::Scratch(
      folder, fmt::format("{} (as copied to {})", input.name, learn::Printable(folder.native())));
  const std::unique_ptr<learn::Source> source = input.open(stop);
  std::vector<char> buffer(kMiB);
  for (std::uint64_t offset = 0; const std::size_t size = source->Read(buffer); offset += size) {
    copy.WriteAt(offset, backup::BytesOf(buffer).first(size));
  }
  return copy;
}

// One text file: rows, perhaps between the comments that an export has.
Description ReadText(std::unique_ptr<learn::Source> source, const std::string& name,
                     const std::string& encoding, backup::BatchVisitor visit,
                     const backup::NoteSink& note) {
  learn::LineReader lines(std::move(source), name, encoding);
  backup::TextCollector collector(name, visit);
  std::optional<RowParser> made;
  // The parser takes its dim from the comments at the top, so it is made only after them.
  const auto parser = [&]() -> RowParser& {
    if (made) return *made;
    RowParser::Options options{.deletions = true, .note = note};
    if (const auto& info = collector.Info()) options.dim = info->spec.dim;
    return made.emplace(name, std::move(options));
  };
  learn::Records records;
  while (lines.Next(kLinesAtOnce, learn::LineReader::Wait::kForAll, records)) {
    for (std::size_t i = 0; i < records.size(); ++i) {
      const std::uint64_t number = records.places[i].line;
      if (collector.TakeComment(records[i], number)) continue;
      RowParser& row = parser();
      const RowParser::Line kind = row.Parse(records[i], number);
      if (kind == RowParser::Line::kRow) collector.AddRow(row.key(), row.values());
      if (kind == RowParser::Line::kDeleted) collector.AddDeleted(row.key(), row.dim());
    }
  }
  parser().Finish();
  collector.Finish();
  return {collector.Info(), parser().dim()};
}

Description ReadTensors(const File& file, backup::BatchVisitor visit) {
  const backup::TensorsReader reader(file);
  reader.Read(visit);
  return {reader.info(), reader.dim()};
}

}  // namespace

ImportSource::ImportSource(const std::string& path, learn::StopCheck stop, std::string encoding)
    : name_(path == "-" ? "standard input" : learn::Printable(path)),
      stop_(std::move(stop)),
      encoding_(std::move(encoding)) {
  RefuseSnapshot(path);
  for (const learn::Input& input : learn::ListInputs({&path, 1})) {
    parts_.push_back(Prepare(input, path));
  }
}

ImportSource::Part ImportSource::Prepare(const learn::Input& input, const std::string& path) const {
  Part part{input};
  if (input.pipe) part.file.emplace(CopyOf(input, stop_));
  const std::unique_ptr<learn::Source> source =
      part.file ? std::make_unique<FileSource>(*part.file) : input.open(stop_);
  // The name counts too, so that a safetensors file with a damaged start is reported as that.
  part.tensors = StartsAsTensors(*source) || input.name.ends_with(".safetensors");
  if (part.tensors && !part.file) {
    const bool direct = path != "-" && fs::is_regular_file(path);
    part.file.emplace(direct ? File::Open(path) : CopyOf(input, stop_));
  }
  return part;
}

Description ImportSource::ReadBatches(backup::BatchVisitor visit,
                                      const backup::NoteSink& note) const {
  Description all;
  for (const Part& part : parts_) {
    const std::string& name = part.input.name;
    const auto open = [&]() -> std::unique_ptr<learn::Source> {
      return part.file ? std::make_unique<FileSource>(*part.file) : part.input.open(stop_);
    };
    const Description one = part.tensors ? ReadTensors(*part.file, visit)
                                         : ReadText(open(), name, encoding_, visit, note);
    if (all.info && one.info) {
      throw BadUsage("{} is a second export in the folder; import them one at a time", name);
    }
    if (all.dim != 0 && one.dim != 0 && one.dim != all.dim) {
      throw BadUsage("{} has rows of dim {}, but the parts before it of dim {}", name, one.dim,
                     all.dim);
    }
    if (one.info) all.info = one.info;
    all.dim = std::max(all.dim, one.dim);
  }
  return all;
}

}  // namespace cr::cli
