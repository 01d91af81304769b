#include "worker/backup/formats/token.h"

#include <charconv>

#include "worker/backup/formats/file.h"
#include "worker/backup/formats/messages.h"
#include "worker/backup/formats/text_format.h"

namespace cr::backup {
namespace {

constexpr std::string_view kPrefix = "cr";
constexpr std::uint32_t kTokenVersion = 1;

// Removes a number and the dash behind it. Zero if there is none.
template <typename Number>
Number Take(std::string_view& text, int base = 10) {
  Number number = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), number, base).ptr;
  text.remove_prefix(end - text.data());
  if (text.starts_with('-')) text.remove_prefix(1);
  return number;
}

}  // namespace

std::string Token::text() const {
  const std::string body = fmt::format("{}{}-{:016x}-{}-{}-{}", kPrefix, kTokenVersion,
                                       Raw(cluster), Raw(table), number, Raw(rollback));
  return fmt::format("{}-{:08x}", body, Checksum::Of(BytesOf(body)) >> 32);
}

Token Token::Parse(std::string_view text) {
  text = Trim(text.substr(0, text.find_last_not_of("\r\n") + 1));
  std::string_view rest = text.starts_with(kPrefix) ? text.substr(kPrefix.size()) : "";
  if (const auto version = Take<std::uint32_t>(rest); version != 0 && version != kTokenVersion) {
    throw BadInput("the token is of version {}, and this program reads version {}", version,
                   kTokenVersion);
  }
  const Token token{ClusterId{Take<std::uint64_t>(rest, 16)}, TableId{Take<std::uint32_t>(rest)},
                    Take<std::uint32_t>(rest), MapVersion{Take<std::uint64_t>(rest)}};
  if (token.number == 0 || token.text() != text) {
    throw BadInput("{} is not a token as `export` prints it; it may be mistyped or cut short",
                   Quoted(text));
  }
  return token;
}

std::string Token::Fault(const ClusterMap& map, TableId exported) const {
  const TableSpec* spec = map.Find(exported);
  if (spec == nullptr) throw chainring::NotFound("the table has been dropped");
  if (cluster != map.cluster) return "is foreign: it comes from another cluster";
  if (table != exported) {
    return "is foreign: it comes from another table, or from an earlier one of this name";
  }
  if (rollback != map.root.rollback.version) {
    return "is too old: the cluster has since lost updates in a rollback";
  }
  if (number > spec->exports.last) return "is foreign: the table has had no such export";
  if (!spec->exports.tracks() || number < spec->exports.tracked_from) {
    return "is too old: the table's changes have not been tracked ever since";
  }
  return "";
}

}  // namespace cr::backup
