#include "learn/chunks/chunks.h"

#include <xxhash.h>

#include <algorithm>
#include <map>
#include <string_view>
#include <utility>

#include <absl/strings/escaping.h>
#include <chainring/error.h>
#include <fmt/core.h>

#include "learn/text/cells.h"
#include "learn/text/decode.h"
#include "learn/text/options.h"
#include "learn/text/text.h"

namespace cr::learn {
namespace {

constexpr std::size_t kNone = std::string_view::npos;
constexpr std::size_t kHashedBytes = std::size_t{256} << 10;
constexpr std::uint64_t kStripes = 64;
constexpr std::size_t kSampleBytes = std::size_t{4} << 10;
constexpr std::size_t kQuotedCellBytes = std::size_t{64} << 10;
constexpr std::size_t kLabelBytesMax = 160;

// Its end, as valid UTF-8.
std::string ShortLabel(const std::string& label) {
  const std::string text = Printable(label);
  std::size_t begin = text.size() - std::min(text.size(), kLabelBytesMax);
  while (begin < text.size() && (text[begin] & 0xC0) == 0x80) ++begin;
  return text.substr(begin);
}

std::string OldId(const OpenFile& file, const std::string& label, std::uint64_t stripes) {
  const std::uint64_t bytes = file.size();
  const std::string marks =
      fmt::format("1 {} {} ", stripes, label) + file.ReadAt(0, kSampleBytes) +
      file.ReadAt(bytes / 2, kSampleBytes) +
      file.ReadAt(bytes - std::min<std::uint64_t>(bytes, kSampleBytes), kSampleBytes);
  return fmt::format("{} ({} bytes, {:016x})", ShortLabel(label), bytes,
                     XXH3_64bits(marks.data(), marks.size()));
}

std::string ContentId(const OpenFile& file, const CutOptions& options) {
  std::uint64_t hash = options.striped;
  for (std::uint64_t at = 0; at < file.size(); at += kHashedBytes) {
    if (options.stop && options.stop()) throw Stopped();
    const std::string bytes = file.ReadAt(at, kHashedBytes);
    hash = XXH3_64bits_withSeed(bytes.data(), bytes.size(), hash);
  }
  return absl::WebSafeBase64Escape({reinterpret_cast<const char*>(&hash), sizeof hash});
}

// A place that lies outside every quoted cell, in text that may start inside one; or kNone. Of a
// run of quotation marks, an odd one out opens or closes a cell. With text before it, it cannot
// open one, and with text after it, it cannot close one.
std::size_t FindUnquoted(std::string_view text, char delimiter) {
  const auto separates = [&](char c) {
    return c == '\n' || c == delimiter || (delimiter == ' ' && c == '\t');
  };
  const auto pads = [&](char c) { return IsBlank(c) && !separates(c); };
  for (std::size_t begin = text.find('"'), end = 0; begin != kNone; begin = text.find('"', end)) {
    end = text.find_first_not_of('"', begin);
    if (end == kNone) break;
    std::size_t before = begin;
    while (before > 0 && pads(text[before - 1])) --before;
    if ((end - begin) % 2 == 0 || before == 0) continue;
    if (!separates(text[before - 1])) return end;
    std::size_t after = end;
    while (after < text.size() && pads(text[after])) ++after;
    if (after < text.size() && !separates(text[after])) return begin;
  }
  return kNone;
}

std::size_t FindRowEnd(std::string& text, char delimiter, bool complete) {
  if (delimiter != 0 && text.find('"') != kNone) {
    std::replace(text.begin(), text.end(), '\r', '\n');
    if (const std::size_t at = FindUnquoted(text, delimiter); at != kNone) {
      const std::size_t end = FindRecordEnd(std::string_view(text).substr(at), delimiter, complete);
      return end == kNone ? kNone : at + end;
    }
  }
  return text.find_first_of("\r\n");
}

}  // namespace

CutFilePtr Cut(const OpenFile& file, const std::string& path, const std::string& label,
               const CutOptions& options) {
  CutFile cut{.path = path, .modified_ns = file.modified_ns(), .bytes = file.size()};
  const std::string head = file.ReadAt(0, kSampleBytes);
  if (cut.bytes > options.chunk_bytes && IsPlain(head, options.encoding)) {
    cut.chunks = (cut.bytes - 1) / options.chunk_bytes + 1;
    if (options.striped) cut.stripes = kStripes;
  }
  cut.id = ContentId(file, options);
  cut.old_id = OldId(file, label, cut.stripes);
  return std::make_shared<CutFile>(std::move(cut));
}

std::vector<CutFilePtr> CutAll(const std::vector<Input>& inputs, const CutOptions& options) {
  std::vector<CutFilePtr> files;
  files.reserve(inputs.size());
  std::map<std::string, int> copies;
  for (const Input& input : inputs) {
    const OpenFile file(input.path);
    const std::string label = input.path.substr(input.path.rfind('/') + 1);
    CutFile cut = *Cut(file, input.path, label, options);
    if (const int copy = ++copies[cut.id]; copy > 1) cut.id += fmt::format("#{}", copy);
    if (const int copy = ++copies[cut.old_id]; copy > 1) {
      cut.old_id = OldId(file, fmt::format("{}, copy {}", label, copy), cut.stripes);
    }
    files.push_back(std::make_shared<CutFile>(std::move(cut)));
  }
  return files;
}

std::uint64_t RowStartAfter(const OpenFile& file, std::uint64_t offset, char delimiter) {
  for (std::size_t bytes = delimiter == 0 ? kSampleBytes : kQuotedCellBytes;; bytes *= 2) {
    std::string text = file.ReadAt(offset, bytes);
    const bool last = offset + bytes >= file.size();
    const bool over_limit = bytes > kLineBytesMax;
    const std::size_t end = FindRowEnd(text, delimiter, last || over_limit);
    if (end != kNone) return offset + end + 1;
    if (last) return file.size();
    if (over_limit) {
      throw chainring::InvalidArgument(
          fmt::format("{}, after byte {}: the line is longer than the limit of {} MiB", file.name(),
                      offset, kLineBytesMax >> 20));
    }
  }
}

std::uint64_t LineStart(const OpenFile& file, std::uint64_t line) {
  bool after_return = false;
  for (std::uint64_t offset = 0; offset < file.size();) {
    for (const char c : file.ReadAt(offset, kSampleBytes)) {
      const bool second_half = std::exchange(after_return, c == '\r') && c == '\n';
      if (line == 1 && !second_half) return offset;
      if (c == '\r' || (c == '\n' && !second_half)) --line;
      ++offset;
    }
  }
  return file.size();
}

}  // namespace cr::learn
