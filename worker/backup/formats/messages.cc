#include "worker/backup/formats/messages.h"

#include <absl/strings/ascii.h>

#include <algorithm>

namespace cr::backup {
namespace {

constexpr std::size_t kQuotedBytesMax = 60;
constexpr std::size_t kListedMax = 50;

// Never cuts within a UTF-8 character.
std::string Shortened(std::string_view text) {
  if (text.size() <= kQuotedBytesMax) return Printable(text);
  std::size_t size = kQuotedBytesMax;
  while (size > kQuotedBytesMax - 3 && (text[size] & 0xC0) == 0x80) --size;
  return Printable(text.substr(0, size)) + "...";
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string out;
  for (const char c : text) {
    if (!absl::ascii_iscntrl(c)) {
      out += c;
    } else {
      out += c == '\n' ? "\\n" : c == '\t' ? "\\t" : fmt::format("\\x{:02x}", int{c});
    }
  }
  return out;
}

std::string Quoted(std::string_view text) { return '"' + Shortened(text) + '"'; }

std::string Listed(std::span<const std::string> names) {
  std::string out;
  for (const std::string& name : names.first(std::min(names.size(), kListedMax))) {
    if (&name != names.data()) out += ", ";
    out += name.empty() || name.find(',') != std::string::npos ? Quoted(name) : Shortened(name);
  }
  if (names.size() > kListedMax) out += fmt::format(" and {} more", names.size() - kListedMax);
  return out;
}

std::string DescribeTables(std::span<const std::string> names) {
  if (names.empty()) return "no tables";
  return fmt::format("{} ({})", Counted(names.size(), "table"), Listed(names));
}

}  // namespace cr::backup
