#include "worker/backup/import_history.h"

#include <absl/strings/numbers.h>

#include "worker/backup/formats/messages.h"

namespace cr::backup {
namespace {

constexpr const char* kReached = "imported_token";
constexpr const char* kBaseline = "imported_baseline";
constexpr const char* kDiverged = "imported_diverged";
constexpr const char* kUnfinished = "imported_unfinished";

chainring::InvalidArgument Spoilt(const TableSpec& table, const char* attribute) {
  return BadInput("the attribute {} of table '{}' is not as `import` left it; import a full export",
                  attribute, table.name);
}

std::optional<Token> TokenIn(const TableSpec& table, const char* attribute) {
  const auto found = table.attributes.find(attribute);
  if (found == table.attributes.end()) return std::nullopt;
  try {
    return Token::Parse(found->second);
  } catch (const chainring::InvalidArgument&) {
    throw Spoilt(table, attribute);
  }
}

void CheckSameHistory(const std::string& table, const Token& reached, const Token& since) {
  if (since.cluster != reached.cluster || since.table != reached.table) {
    throw BadInput(
        "the file is an increment of another table than the one that '{}' is a copy of, if perhaps "
        "of the same name; import a full export of that table",
        table);
  }
  if (since.rollback != reached.rollback) {
    throw BadInput(
        "the source had a rollback between the file and the export that table '{}' has; import a "
        "new full export",
        table);
  }
}

void CheckOrder(const std::string& table, const Token& reached, const ExportInfo& increment) {
  const std::uint32_t since = increment.since->number;
  if (since > reached.number) {
    throw BadInput(
        "the file holds the changes since export {}, but table '{}' has come only to export {}; "
        "import the increment since {} first",
        since, table, reached.number, reached.text());
  }
  if (increment.token && increment.token->number < reached.number) {
    throw BadInput("the file is export {}, but table '{}' already has the later export {}",
                   increment.token->number, table, reached.number);
  }
  if (!increment.token && since < reached.number) {
    throw BadInput(
        "the file has no token, and may be older than export {}, which table '{}' already has; "
        "import an increment since {}",
        reached.number, table, reached.text());
  }
}

}  // namespace

ImportHistory ImportHistory::Of(const TableSpec& table) {
  ImportHistory history{TokenIn(table, kReached), TokenIn(table, kBaseline),
                        table.attributes.contains(kDiverged)};
  if (const auto found = table.attributes.find(kUnfinished); found != table.attributes.end()) {
    std::uint32_t number = 0;
    if (!absl::SimpleAtoi(found->second, &number)) throw Spoilt(table, kUnfinished);
    history.unfinished = number;
  }
  return history;
}

ImportHistory::Attributes ImportHistory::ToAttributes() const {
  return {{kReached, reached ? reached->text() : ""},
          {kBaseline, baseline ? baseline->text() : ""},
          {kDiverged, diverged ? "true" : ""},
          {kUnfinished, unfinished ? std::to_string(*unfinished) : ""}};
}

void ImportHistory::RemoveFrom(Attributes& attributes) {
  for (const char* name : {kReached, kBaseline, kDiverged, kUnfinished}) attributes.erase(name);
}

void ImportHistory::CheckNext(const std::string& table, const ExportInfo& increment) const {
  if (!reached) {
    throw BadInput(
        "the file is an increment, but table '{}' is no whole copy of an export with a token; "
        "import the full export first",
        table);
  }
  CheckSameHistory(table, *reached, *increment.since);
  CheckOrder(table, *reached, increment);
  if (!unfinished) return;
  // Only an increment that is at least as new replaces every row that the unfinished one wrote.
  const std::uint32_t number = increment.token ? increment.token->number : 0;
  if (*unfinished == 0 ? number != 0 : number < *unfinished) {
    throw BadInput("the import of {} into table '{}' was interrupted; run that one again first",
                   *unfinished == 0 ? "an increment" : fmt::format("export {}", *unfinished),
                   table);
  }
}

}  // namespace cr::backup
