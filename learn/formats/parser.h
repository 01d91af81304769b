#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "learn/formats/labels.h"
#include "learn/formats/rows.h"
#include "learn/formats/schema.h"
#include "learn/text/cells.h"
#include "learn/text/encoding.h"
#include "learn/text/lines.h"
#include "learn/text/numbers.h"

// From one record to one row.
namespace cr::learn {

// Memory that a thread reuses from row to row.
struct ParserScratch {
  Cells cells;
  std::string text;
  std::vector<std::uint64_t> groups;  // For Crosses.
  // A parser sets this when a quoted cell has lines that may have been meant as rows.
  bool doubtful_quote = false;
};

struct TableLayout;

// Immutable, so threads share one.
class Parser {
 public:
  virtual ~Parser() = default;
  // Adds a row and returns its label; or nothing, for a comment, the header again, or a row of
  // empty cells where labels are required. After a BadRow, `rows` may hold features of a row that
  // is not ended.
  virtual std::optional<Label> Parse(std::string_view record, ParserScratch& scratch,
                                     Rows& rows) const = 0;

  // Finds a header with other columns, or another order of them, as where files were joined with
  // cat. It is empty unless the input has a header.
  const RecordTest& is_other_header() const { return is_other_header_; }
  // Returns the parser for the records below such a header. Throws InvalidArgument, starting with
  // `place`, if the header lacks a column.
  virtual std::unique_ptr<Parser> Below(std::string_view /*header*/,
                                        const std::string& /*place*/) const {
    return nullptr;
  }
  // Null unless the records are cells.
  virtual const TableLayout* layout() const { return nullptr; }

 protected:
  RecordTest is_other_header_;
};

// For kLibsvm, kLibffm and kVw.
std::unique_ptr<Parser> MakeSparseParser(Format format, const Schema& schema, Labels labels,
                                         const Encoding& encoding);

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
std::unique_ptr<Parser> MakeTableParser(const TableLayout& layout, const Schema& schema,
                                        Labels labels);

// The model's columns are the members of each line's object. `decimal` is for numbers in strings.
std::unique_ptr<Parser> MakeJsonParser(const Schema& schema, Labels labels, Decimal decimal,
                                       const Encoding& encoding);

}  // namespace cr::learn
