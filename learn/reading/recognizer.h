#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "learn/formats/parser.h"
#include "learn/formats/schema.h"
#include "learn/text/lines.h"
#include "learn/text/options.h"

namespace cr::learn {

struct Header;
struct KnownNames;
class Profile;

struct ReadOptions {
  InputOptions input;
  Labels labels = Labels::kRequired;
  // What the inputs must fit. If there is none, the first input with rows sets it.
  std::optional<Schema> schema;
  NoticeCallback notice;
  StopCheck stop;
  // A pipe that pauses is judged by the lines so far, if they tell its format.
  bool live = false;
};

// Finds the parser for each of a series of inputs, so that all give the features of one schema.
class Recognizer {
 public:
  explicit Recognizer(ReadOptions options);

  // Reads past any title and header. Null if the input has no rows. Throws InvalidArgument.
  std::unique_ptr<Parser> Open(LineReader& lines, const std::string& name);
  // Replaces the schema, and returns what then stands in for a parser of the input that was opened
  // last. Throws InvalidArgument if that input does not fit.
  std::unique_ptr<Parser> Adopt(const Schema& schema, const Parser& parser,
                                const std::string& name);
  // Keeps the next input from being taken for a headerless continuation of the last input.
  void ForgetHeader() { last_layout_.reset(); }

  const std::optional<Schema>& schema() const { return options_.schema; }
  // The value of --encoding, with which the caller must make each LineReader.
  const std::string& encoding_flag() const { return options_.input.encoding; }
  LineReader::Wait wait() const {
    return options_.live ? LineReader::Wait::kBriefly : LineReader::Wait::kForAll;
  }
  // Whether any input has been taken for a table of columns, even one that was then refused.
  bool met_columns() const { return met_columns_; }

 private:
  KnownNames Known() const;
  // Returns kAuto if the lines do not show their format.
  Format ChooseFormat(const Records& head) const;
  bool ShowsFormat(const Records& head) const;
  void CheckKeys(const std::string& name) const;
  Header ChooseHeader(const Records& head, Format& format, const std::string& name) const;
  std::unique_ptr<Parser> OpenTable(LineReader& lines, const Header& header, Format format,
                                    const std::string& name);
  std::unique_ptr<Parser> OpenJson(LineReader& lines, const std::string& name);
  // Gives the rows that the input's columns are judged from. Returns false if it has none.
  bool PeekRows(LineReader& lines, Format format, Records& records) const;
  void MarkLabel(TableLayout& layout, const Profile& profile, Format format,
                 const std::string& name) const;
  void MakeSchema(TableLayout& layout, const Profile& profile, const Records& records,
                  Format format, const std::string& name);
  Decimal ChooseDecimal(const Profile& profile, const std::string& name);
  std::optional<std::size_t> FindLabel(const std::vector<Column>& columns, const Profile& profile,
                                       const std::string& name) const;
  void MatchRoles(TableLayout& layout, const std::string& name);
  [[noreturn]] void RefuseNoLabel(const TableLayout& layout, const std::string& name) const;
  void WarnIfPaused(const LineReader& lines, const Records& records, const std::string& name) const;
  void WarnOfAbsentNamespaces(const Records& head, const std::string& name) const;
  void NoticeOnce(bool& given, const std::string& line) const;

  ReadOptions options_;
  std::optional<TableLayout> last_layout_;
  Format last_format_ = Format::kAuto;
  Encoding last_encoding_;
  Decimal last_decimal_ = Decimal::kUnknown;
  bool decimal_in_doubt_ = false;  // Then the model's mark decides.
  bool met_columns_ = false;
  bool warned_of_decimal_ = false;
  bool warned_of_columns_ = false;
};

}  // namespace cr::learn
