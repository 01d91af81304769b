#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "worker/backup/formats/metadata.h"
#include "worker/backup/formats/token.h"

namespace cr::backup {

// What imports have made of a table, and the rules for which increment may come next. It is kept in
// the table's attributes, and this code needs no cluster.
struct ImportHistory {
  using Attributes = std::map<std::string, std::string>;

  // Throws InvalidArgument if one of the attributes was spoilt by hand.
  static ImportHistory Of(const TableSpec& table);
  // Every attribute that a history has, as Table::Configure takes them: an empty one is removed.
  Attributes ToAttributes() const;
  // A history describes one table, and so must not travel with that table's exports.
  static void RemoveFrom(Attributes& attributes);

  // Throws InvalidArgument, with the remedy, unless `increment` continues this history.
  void CheckNext(const std::string& table, const ExportInfo& increment) const;

  // The source's export that the table has come up to. There is none while a full import is under
  // way.
  std::optional<Token> reached;
  // An export of the table itself, numbered when the last import ended. Later writes show as
  // changes since this one.
  std::optional<Token> baseline;
  // Whether the table is known to differ from `reached`.
  bool diverged = false;
  // The export number of an increment that may be partly applied. Zero if that one had no token.
  std::optional<std::uint32_t> unfinished;
};

}  // namespace cr::backup
