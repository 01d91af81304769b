#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "learn/formats/rows.h"
#include "learn/formats/schema.h"
#include "learn/text/cells.h"
#include "learn/text/encoding.h"
#include "learn/text/numbers.h"

// From one record to one row.
namespace cr::learn {

// Thrown by a parser, for the reader to add the file and the line.
struct BadRow {
  enum class Kind {
    kMalformed,
    kNumberedClass,
    kNamedClass,
    kSeveralLabels,
    kUnknownEncoding,  // The text is not UTF-8, and nothing states the input's encoding.
  };

  std::string column;  // "7" or "3 (price)".
  std::string text;    // Quoted.
  std::string problem;
  Kind kind = Kind::kMalformed;
};

enum class Labels {
  kRequired,
  kUnused,  // For prediction: a row may have none, and a number of any class.
};

// Memory that a thread reuses from row to row.
struct ParserScratch {
  Cells cells;
  std::string text;
};

// Immutable, so threads share one.
class Parser {
 public:
  virtual ~Parser() = default;
  // Adds a row and returns its label; or nothing, for a comment, a row of empty cells or the header
  // again. After a BadRow, `rows` may hold features of a row that is not ended.
  virtual std::optional<Label> Parse(std::string_view record, ParserScratch& scratch,
                                     Rows& rows) const = 0;
};

// For kLibsvm, kLibffm and kVw.
std::unique_ptr<Parser> MakeSparseParser(Format format, Labels labels, const Encoding& encoding);

// What one file of columns looks like.
struct TableLayout {
  char delimiter = ',';
  Decimal decimal = Decimal::kUnknown;
  bool has_header = false;
  std::vector<Column> columns;      // In the file's order, with the schema's names and roles.
  std::vector<std::string> header;  // The cells are as the records have them, and not yet text.
  std::uint64_t header_line = 0;
  Encoding encoding;
};
std::unique_ptr<Parser> MakeTableParser(const TableLayout& layout, Labels labels);

// Describes a label that is not binary.
BadRow BadLabel(Label label, std::string_view text, std::string column);
// Describes a cell or word that Encoding::ToText refused.
BadRow InvalidText(const Encoding& encoding, std::string_view text, std::string column);

}  // namespace cr::learn
