#include "worker/backup/formats/messages.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>

#include <algorithm>

namespace cr::backup {
namespace {

constexpr std::size_t kNamesMax = 50;

// A precision makes fmt cut between two UTF-8 characters. Other bytes need a bound too.
std::string Shortened(std::string_view text) {
  const std::string start = fmt::format("{:.60}", text.substr(0, 240));
  return Printable(start) + (start.size() < text.size() ? "..." : "");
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
  const std::span<const std::string> shown = names.first(std::min(names.size(), kNamesMax));
  const std::string list = absl::StrJoin(
      shown, ", ", [](std::string* out, const auto& name) { *out += Shortened(name); });
  return shown.size() == names.size()
             ? list
             : fmt::format("{} and {} more", list, names.size() - shown.size());
}

std::string DescribeTables(std::span<const std::string> names) {
  if (names.empty()) return "no tables";
  return fmt::format("{} ({})", Counted(names.size(), "table"), Listed(names));
}

}  // namespace cr::backup
