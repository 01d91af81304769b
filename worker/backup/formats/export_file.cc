#include "worker/backup/formats/export_file.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <vector>

#include "worker/backup/formats/messages.h"
#include "worker/backup/formats/safetensors.h"
#include "worker/backup/formats/text_format.h"

namespace cr::backup {
namespace {

constexpr std::size_t kLineBytesMax = 64 * kMiB;
constexpr std::string_view kSeparators = " \t,";

chainring::InvalidArgument NotAnExport(const File& file) {
  return BadInput(
      "{} is neither safetensors nor text as an export writes it; `chainring import` reads other "
      "text",
      file.name());
}

void ForEachLine(const File& file,
                 absl::FunctionRef<void(std::string_view line, std::uint64_t number)> visit) {
  const std::uint64_t size = file.Size();
  std::string unread;
  std::uint64_t number = 0;
  for (std::uint64_t offset = 0; offset < size; offset += kMiB) {
    const std::size_t kept = unread.size();
    if (kept > kLineBytesMax) throw NotAnExport(file);
    unread.resize(kept + std::min<std::uint64_t>(kMiB, size - offset));
    file.ReadAt(offset, std::as_writable_bytes(std::span(unread).subspan(kept)));
    if (size - offset <= kMiB) unread += '\n';
    std::size_t begin = 0;
    for (std::size_t end = 0; (end = unread.find('\n', begin)) != std::string::npos;) {
      std::string_view line = std::string_view(unread).substr(begin, end - begin);
      if (line.ends_with('\r')) line.remove_suffix(1);
      ++number;
      if (!line.empty()) visit(line, number);
      begin = end + 1;
    }
    unread.erase(0, begin);
  }
}

// Removes a number from the start of `text`, and the separator behind it if more text follows.
template <typename Number>
bool TakeCell(std::string_view& text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  text.remove_prefix(end - text.data());
  if (error != std::errc() || text.empty()) return error == std::errc();
  const bool separated = kSeparators.find(text.front()) != std::string_view::npos;
  text.remove_prefix(1);
  return separated && !text.empty();
}

RowSource::Description ReadText(const File& file, BatchVisitor visit) {
  TextCollector collector(file.name(), visit);
  const auto dim = [&] {
    const std::optional<ExportInfo>& info = collector.Info();
    if (!info) throw NotAnExport(file);
    return info->spec.dim;
  };
  std::vector<float> values;
  ForEachLine(file, [&](std::string_view line, std::uint64_t number) {
    if (collector.TakeComment(line, number)) return;
    values.resize(dim());
    std::string_view rest = line;
    Key key = 0;
    bool valid = TakeCell(rest, key);
    if (valid && rest == kDeletedWord) return collector.AddDeleted(key, dim());
    for (float& value : values) valid = valid && TakeCell(rest, value) && std::isfinite(value);
    if (!valid || !rest.empty()) {
      throw BadInput("{}, line {}: expected a key and {}, in {}", file.name(), number,
                     Counted(values.size(), "finite value"), Quoted(line));
    }
    collector.AddRow(key, values);
  });
  collector.Finish();
  return {collector.Info(), dim()};
}

}  // namespace

File ExportFile::Open(const std::string& path) {
  RefuseSnapshot(path);
  return File::Open(path);
}

RowSource::Description ExportFile::ReadBatches(BatchVisitor visit, const NoteSink& /*note*/) const {
  std::string start(std::min<std::uint64_t>(kTensorsSniffBytes, file_.Size()), '\0');
  file_.ReadAt(0, std::as_writable_bytes(std::span(start)));
  // The name counts too, so that a safetensors file with a damaged start is reported as that.
  if (!IsSafetensors(start) && !name().ends_with(".safetensors")) return ReadText(file_, visit);
  const TensorsReader reader(file_);
  reader.Read(visit);
  return {reader.info(), reader.dim()};
}

}  // namespace cr::backup
