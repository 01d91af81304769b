#include "learn/reading/recognizer.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include <chainring/error.h>
#include <fmt/core.h>

#include "learn/formats/json_lines.h"
#include "learn/reading/profile.h"
#include "learn/reading/roles.h"
#include "learn/reading/sniff.h"
#include "learn/text/text.h"

namespace cr::learn {
namespace {

using chainring::InvalidArgument;
using Wait = LineReader::Wait;

constexpr std::array<std::string_view, 4> kLabelNames = {"label", "click", "target", "y"};
constexpr std::size_t kColumnsMax = 100'000;

std::vector<Column> NameColumns(const Header& header, const Encoding& encoding,
                                const std::string& file) {
  if (header.cells.size() > kColumnsMax) {
    throw InvalidArgument(fmt::format("{} has more than {} columns; write it in the LIBSVM format",
                                      file, kColumnsMax));
  }
  std::vector<Column> columns;
  std::map<std::string, std::size_t> places;
  std::string storage;
  for (const std::string& cell : header.cells) {
    // An invalid name is escaped, since it is an error only if its column becomes a feature.
    const std::optional<std::string_view> text = encoding.ToText(cell, storage);
    std::string name = text ? std::string(*text) : Printable(cell);
    const auto [place, added] = places.emplace(FoldCase(name), columns.size());
    if (!added && !cell.empty()) {
      throw InvalidArgument(fmt::format("{}: columns {} and {} are both called {}; rename one",
                                        file, place->second + 1, columns.size() + 1, Quoted(name)));
    }
    columns.push_back({.name = std::move(name)});
  }
  return columns;
}

std::vector<std::string> NamesOf(const std::vector<Column>& columns) {
  std::vector<std::string> names;
  names.reserve(columns.size());
  for (const Column& column : columns) names.push_back(column.name);
  return names;
}

// Describes the header's cell if it has invalid bytes.
std::optional<std::string> InvalidName(const TableLayout& layout, std::size_t column) {
  std::string storage;
  if (layout.encoding.ToText(layout.header[column], storage)) return std::nullopt;
  return fmt::format("line {}, column {}: {} {}", layout.header_line, column + 1,
                     Quoted(layout.header[column]), layout.encoding.InvalidTextProblem());
}

// The name of a feature's column seeds the hash of its cells, so that name must be valid text.
void CheckFeatureNames(const TableLayout& layout, const std::string& file) {
  for (std::size_t i = 0; i < layout.columns.size(); ++i) {
    if (!IsFeature(layout.columns[i].role)) continue;
    if (const auto fault = InvalidName(layout, i)) throw InvalidArgument(file + ", " + *fault);
  }
}

// The parser reads a numeric cell as text, so the center and the scale come from the text too.
void StandardizeNumericColumns(const Profile& as_stored, const Records& records,
                               TableLayout& layout) {
  const Profile profile = layout.encoding.stated()
                              ? Profile(records, layout.delimiter, layout.header, layout.encoding)
                              : as_stored;
  for (std::size_t i = 0; i < layout.columns.size(); ++i) {
    Column& column = layout.columns[i];
    if (IsStandardized(column.role)) profile.Standardize(i, layout.decimal, column);
  }
}

// Returns an ending for a message about a missing column, which a wrong encoding may have hidden.
std::string EncodingHint(const TableLayout& layout) {
  for (std::size_t i = 0; i < layout.columns.size(); ++i) {
    if (const auto fault = InvalidName(layout, i)) return "; in " + *fault;
  }
  return "";
}

// Whether the lines go on from an earlier part, as when a file was cut up with split(1).
bool Continues(const Records& lines, const TableLayout& layout, const Schema& schema) {
  Cells cells;
  if (!cells.Split(lines[0], layout.delimiter) || cells.size() != layout.columns.size()) {
    return false;
  }
  for (std::size_t i = 0; i < cells.size(); ++i) {
    if (layout.columns[i].role != Role::kLabel) continue;
    return LabelReader(schema, layout.decimal, layout.encoding).Read(cells[i]).has_value();
  }
  return false;
}

Decimal NamedDecimal(std::string_view name) {
  return name == "comma" ? Decimal::kComma : Decimal::kPoint;
}

std::string NumberedName(std::size_t column) { return "column" + std::to_string(column + 1); }

bool HasNumberedColumns(const std::optional<Schema>& schema) {
  if (!schema || schema->columns.empty()) return false;
  for (std::size_t i = 0; i < schema->columns.size(); ++i) {
    if (schema->columns[i].name != NumberedName(i)) return false;
  }
  return true;
}

// Rows that are one cell short of the model's have no label, and the other columns keep their
// names.
Header NumberedHeader(char delimiter, std::size_t cells, const std::optional<Schema>& schema) {
  const bool unlabelled = HasNumberedColumns(schema) && cells + 1 == schema->columns.size();
  Header header{.delimiter = delimiter, .numbered = true};
  for (std::size_t i = 0; header.cells.size() < cells; ++i) {
    if (!unlabelled || schema->columns[i].role != Role::kLabel)
      header.cells.push_back(NumberedName(i));
  }
  return header;
}

bool HasNoLabels(const Records& lines) {
  for (std::size_t i = 0; i < lines.size(); ++i) {
    std::string_view line = lines[i];
    const std::string_view word = TakeWord(line);
    if (!word.starts_with('#') && word.find(':') == std::string_view::npos) return false;
  }
  return true;
}

}  // namespace

Recognizer::Recognizer(ReadOptions options) : options_(std::move(options)) {
  CheckInputOptions(options_.input);
}

std::unique_ptr<Parser> Recognizer::Open(LineReader& lines, const std::string& name) {
  Records head;
  if (!lines.Peek(kSniffLines, wait(), head)) return nullptr;
  last_encoding_ = lines.encoding();
  while (lines.paused() && !ShowsFormat(head)) {
    lines.Peek(head.size() + 1, Wait::kForAll, head);
    lines.Peek(kSniffLines, wait(), head);
  }
  Format format = ChooseFormat(head);
  if (format == Format::kAuto) format = Format::kLibsvm;
  last_format_ = format;
  CheckKeys(name);
  if (HasColumns(format)) {
    if (format == Format::kJsonl) return OpenJson(lines, name);
    const Header header = ChooseHeader(head, format, name);
    met_columns_ = true;
    return OpenTable(lines, header, format, name);
  }
  if (!options_.schema) {
    const Schema schema = NewSchema(format, {}, options_.input);
    CheckOptionsFit(options_.input, schema, name);
    options_.schema = schema;
    if (format == Format::kVw) WarnOfAbsentNamespaces(head, name);
  }
  if (options_.labels == Labels::kUnused && format != Format::kVw && HasNoLabels(head))
    lines.KeepBlankLines();
  return MakeSparseParser(format, *options_.schema, options_.labels, last_encoding_);
}

std::unique_ptr<Parser> Recognizer::Adopt(const Schema& schema, const Parser& parser,
                                          const std::string& name) {
  options_.schema = schema;
  CheckKeys(name);
  if (!HasColumns(last_format_)) {
    return MakeSparseParser(last_format_, schema, options_.labels, last_encoding_);
  }
  if (decimal_in_doubt_ && !schema.decimal.empty()) last_decimal_ = NamedDecimal(schema.decimal);
  if (last_format_ == Format::kJsonl) {
    return MakeJsonParser(schema, options_.labels, last_decimal_, last_encoding_);
  }
  last_layout_ = *parser.layout();
  last_layout_->decimal = last_decimal_;
  for (Column& column : last_layout_->columns) {
    if (column.role != Role::kLabel) column = {.name = column.name};
  }
  MatchRoles(*last_layout_, name);
  return MakeTableParser(*last_layout_, schema, options_.labels);
}

void Recognizer::WarnOfAbsentNamespaces(const Records& head, const std::string& name) const {
  for (const std::string& cross : options_.input.crosses) {
    for (const std::string& space : CrossedNames(cross)) {
      const auto occurs = [&](char after) {
        return head.text.find('|' + space + after) != std::string::npos;
      };
      if (space == "*" || std::ranges::any_of(std::string_view(" :\t\n"), occurs) ||
          !options_.notice)
        continue;
      options_.notice(
          fmt::format("--cross names {}, but the first rows of {} have no such namespace",
                      Quoted(space), name));
    }
  }
}

Format Recognizer::ChooseFormat(const Records& head) const {
  if (options_.input.format != Format::kAuto) return options_.input.format;
  const std::optional<Schema>& schema = options_.schema;
  const Format format = SniffFormat(head, Known());
  if (!schema) return format;
  // What is nothing else counts as CSV. If the model says otherwise, its parser names the fault.
  const bool unfit =
      format == Format::kCsv && !HasColumns(schema->format) && !FindHeader(head, Known());
  return format == Format::kAuto || unfit ? schema->format : format;
}

// Comments, titles and bad rows do not show an input's format.
bool Recognizer::ShowsFormat(const Records& head) const {
  const Format format = ChooseFormat(head);
  if (!HasColumns(format) || format == Format::kJsonl) return format != Format::kAuto;
  if (HasNumberedColumns(options_.schema)) return true;
  return SniffFormat(head, Known()) == Format::kCriteo || FindHeader(head, Known()) ||
         (last_layout_ && Continues(head, *last_layout_, *options_.schema));
}

void Recognizer::CheckKeys(const std::string& name) const {
  if (!options_.schema || SharesKeys(last_format_, options_.schema->format)) return;
  throw InvalidArgument(fmt::format(
      "{} is in the {} format, but the model is trained on {}, whose features have other keys",
      name, FormatName(last_format_), FormatName(options_.schema->format)));
}

KnownNames Recognizer::Known() const {
  KnownNames known{.encoding = last_encoding_};
  if (!options_.input.label.empty()) {
    known.labels.insert(FoldCase(Trim(options_.input.label)));
  } else if (!HasNumberedColumns(options_.schema)) {
    for (const std::string_view name : kLabelNames) known.labels.emplace(name);
  }
  if (!options_.schema) return known;
  for (const Column& column : options_.schema->columns) {
    if (column.role == Role::kLabel) known.labels.insert(FoldCase(column.name));
    if (IsFeature(column.role)) known.features.insert(FoldCase(column.name));
  }
  return known;
}

Header Recognizer::ChooseHeader(const Records& head, Format& format,
                                const std::string& name) const {
  const bool continues =
      last_layout_ && last_layout_->has_header && Continues(head, *last_layout_, *options_.schema);
  if (continues && format == Format::kCsv)
    return {last_layout_->delimiter, 0, last_layout_->header};
  if (std::optional<Header> header = FindHeader(head, Known())) return std::move(*header);
  if (format == Format::kCriteo) return CriteoHeader(head);

  const std::optional<Header> guess = GuessHeader(head);
  const bool numbered = HasNumberedColumns(options_.schema);
  format = Format::kCsv;
  if (numbered && options_.schema->columns.size() == 2 && !guess)
    return NumberedHeader('\t', 1, options_.schema);
  if (!guess || Trim(head[0]).starts_with('{') || Trim(head[0]).starts_with('[')) {
    throw InvalidArgument(fmt::format(
        "{}, line {}: {} starts none of LIBSVM, libffm, Vowpal Wabbit text, Criteo TSV, CSV or "
        "TSV, and JSON with one object a line",
        name, head.places[0].line, Quoted(head[0])));
  }
  if (!numbered && !LooksLikeData(*guess, head)) {
    return *guess;  // OpenTable refuses this header, and names the missing column.
  }
  if (options_.schema && !numbered) {
    throw InvalidArgument(fmt::format(
        "{} has no header, but the model finds its columns by name: add a line of names above {}",
        name, Quoted(head[0])));
  }
  Header header = NumberedHeader(guess->delimiter, guess->cells.size(), options_.schema);
  // Without labels, a title could not be told from a row that must get its score.
  if (options_.labels == Labels::kRequired) header.records = CountTitles(*guess, head);
  return header;
}

bool Recognizer::PeekRows(LineReader& lines, Format format, Records& records) const {
  // Twice as many records are read as are profiled, because some records are not rows.
  const bool judged = !options_.schema && format != Format::kCriteo;
  return lines.Peek(2 * (judged ? kProfileRows : kDecimalRows), wait(), records);
}

std::unique_ptr<Parser> Recognizer::OpenTable(LineReader& lines, const Header& header,
                                              Format format, const std::string& name) {
  lines.SetDelimiter(header.delimiter);
  Records records;
  for (std::size_t i = 0; i < header.records; ++i) lines.Next(1, Wait::kForAll, records);
  const std::uint64_t header_line = records.size() > 0 ? records.places[0].line : 1;
  // With one column, a blank line is how a row with an empty cell looks.
  if (options_.labels == Labels::kUnused && header.cells.size() == 1) lines.KeepBlankLines();
  const bool has_rows = PeekRows(lines, format, records);
  const Profile profile(records, header.delimiter, header.cells);

  last_decimal_ = ChooseDecimal(profile, name);
  TableLayout layout{
      .delimiter = header.delimiter,
      .decimal = last_decimal_,
      .has_header = !header.numbered && (header.records > 0 || format == Format::kCsv),
      .columns = NameColumns(header, last_encoding_, name),
      .header = header.cells,
      .header_line = header_line,
      .encoding = last_encoding_};
  if (header.numbered && !options_.schema && options_.input.label.empty()) {
    layout.columns[GuessLabel(options_.input, profile, layout, name)].role = Role::kLabel;
  } else {
    MarkLabel(layout, profile, format, name);
  }
  if (!has_rows) return nullptr;

  if (options_.schema) {
    MatchRoles(layout, name);
  } else {
    MakeSchema(layout, profile, records, format, name);
    if (format == Format::kCsv) WarnIfPaused(lines, records, name);
  }
  last_layout_ = layout;
  return MakeTableParser(layout, *options_.schema, options_.labels);
}

std::unique_ptr<Parser> Recognizer::OpenJson(LineReader& lines, const std::string& name) {
  met_columns_ = true;
  Records records;
  PeekRows(lines, Format::kJsonl, records);
  const KnownNames known = Known();
  const JsonTable table = AsTable(records, last_encoding_, [&](const std::string& member) {
    return known.labels.contains(FoldCase(member)) || DemandedRole(options_.input, member);
  });
  const Profile profile(table.records, ',', table.names);
  last_decimal_ = ChooseDecimal(profile, name);
  const auto is_feature = [&](const std::string& member) {
    return known.features.contains(FoldCase(member));
  };
  if (!options_.schema) {
    if (table.records.size() == 0) {
      throw InvalidArgument(fmt::format("{}, line {}: {} is not one valid JSON object", name,
                                        records.places[0].line, Quoted(records[0])));
    }
    TableLayout layout{.decimal = last_decimal_,
                       .columns = NameColumns({.cells = table.names}, {}, name),
                       .header = table.names};
    MarkLabel(layout, profile, Format::kJsonl, name);
    MakeSchema(layout, profile, table.records, Format::kJsonl, name);
    WarnIfPaused(lines, records, name);
  } else if (table.names.size() > 1 && std::ranges::none_of(table.names, is_feature)) {
    NoticeOnce(warned_of_columns_,
               fmt::format("{} starts with none of the model's columns, but with: {}", name,
                           Listed(table.names)));
  }
  return MakeJsonParser(*options_.schema, options_.labels, last_decimal_, last_encoding_);
}

void Recognizer::MarkLabel(TableLayout& layout, const Profile& profile, Format format,
                           const std::string& name) const {
  if (const std::optional<std::size_t> label = FindLabel(layout.columns, profile, name)) {
    layout.columns[*label].role = Role::kLabel;
  } else if (options_.labels == Labels::kRequired) {
    if (format == Format::kCriteo && layout.columns.size() == kCriteoFeatures) {
      throw InvalidArgument(name + " has no label column: its rows have Criteo's 39 features only");
    }
    RefuseNoLabel(layout, name);
  }
}

void Recognizer::MakeSchema(TableLayout& layout, const Profile& profile, const Records& records,
                            Format format, const std::string& name) {
  InferRoles(options_.input, profile, layout);
  CheckFeatureNames(layout, name);
  StandardizeNumericColumns(profile, records, layout);
  Schema schema = NewSchema(format, layout.columns, options_.input);
  if (layout.decimal != Decimal::kUnknown)
    schema.decimal = layout.decimal == Decimal::kComma ? "comma" : "point";
  std::erase_if(schema.columns, [](const Column& column) { return column.name.empty(); });
  CheckOptionsFit(options_.input, schema, name);
  if (std::none_of(schema.columns.begin(), schema.columns.end(),
                   [](const Column& column) { return IsFeature(column.role); })) {
    throw InvalidArgument(name + " has no column to learn from: all but the label are ignored");
  }
  DescribeColumns(schema, options_.notice);
  options_.schema = std::move(schema);
}

void Recognizer::WarnIfPaused(const LineReader& lines, const Records& records,
                              const std::string& name) const {
  if (!lines.paused() || records.size() >= kProfileRows || !options_.notice) return;
  options_.notice(
      fmt::format("{} paused, so that is judged from only {} of the usual {} rows; --numeric and "
                  "--categorical set the roles of a new table's columns",
                  name, records.size(), kProfileRows));
}

Decimal Recognizer::ChooseDecimal(const Profile& profile, const std::string& name) {
  const auto [decimal, mark] = profile.GuessDecimal();
  decimal_in_doubt_ = options_.input.decimal.empty() && (mark != 0 || decimal == Decimal::kUnknown);
  if (!options_.input.decimal.empty()) return NamedDecimal(options_.input.decimal);
  const bool stored = decimal_in_doubt_ && options_.schema && !options_.schema->decimal.empty();
  const Decimal chosen = stored ? NamedDecimal(options_.schema->decimal) : decimal;
  if (mark != 0 && (!stored || chosen != decimal)) {
    const bool comma = chosen == Decimal::kComma;
    NoticeOnce(
        warned_of_decimal_,
        fmt::format("{}: taking the mark in a number such as 1{}234 for a {} mark{}; if that "
                    "is wrong, give --decimal {}",
                    name, mark, comma == (mark == ',') ? "decimal" : "thousands",
                    stored ? ", as training did" : "", comma ? "point" : "comma"));
  }
  return chosen;
}

std::optional<std::size_t> Recognizer::FindLabel(const std::vector<Column>& columns,
                                                 const Profile& profile,
                                                 const std::string& name) const {
  const KnownNames known = Known();
  std::vector<std::size_t> found;
  for (std::size_t i = 0; i < columns.size(); ++i) {
    const std::string folded = FoldCase(columns[i].name);
    if (!known.labels.contains(folded) || known.features.contains(folded)) continue;
    if (DemandedRole(options_.input, columns[i].name).value_or(Role::kLabel) != Role::kLabel)
      continue;
    if (options_.schema) {
      const auto& stored = options_.schema->columns;
      const auto same = std::find_if(stored.begin(), stored.end(), [&](const Column& column) {
        return FoldCase(column.name) == folded;
      });
      if (same != stored.end() && same->role == Role::kLabel) return i;
      if (same != stored.end()) continue;
    }
    found.push_back(i);
  }
  if (found.empty()) return std::nullopt;
  // As in "x,y,label", where y is a coordinate.
  std::vector<std::size_t> binary = found;
  std::erase_if(binary, [&](std::size_t i) { return !profile.HoldsLabels(i); });
  if (binary.size() == 1) return binary[0];
  if (found.size() == 1 || options_.labels == Labels::kUnused) return found[0];
  throw InvalidArgument(fmt::format("{}: both {} and {} could be the label; name one with --label",
                                    name, Quoted(columns[found[0]].name),
                                    Quoted(columns[found[1]].name)));
}

void Recognizer::MatchRoles(TableLayout& layout, const std::string& name) {
  std::map<std::string, Column*> unmatched;
  for (Column& column : layout.columns) {
    if (column.role != Role::kLabel) unmatched.emplace(FoldCase(column.name), &column);
  }
  std::vector<std::string> missing;
  for (const Column& stored : options_.schema->columns) {
    const auto match = unmatched.extract(FoldCase(stored.name));
    if (!IsFeature(stored.role)) continue;
    if (match) {
      *match.mapped() = stored;
    } else {
      missing.push_back(stored.name);
    }
  }
  if (!missing.empty()) {
    throw InvalidArgument(fmt::format("{} lacks columns that the model uses: {}; it has: {}{}",
                                      name, Listed(missing), Listed(NamesOf(layout.columns)),
                                      EncodingHint(layout)));
  }
  std::vector<std::string> extra;
  for (const auto& [folded, column] : unmatched) {
    if (!IsNameless(column->name)) extra.push_back(column->name);
  }
  if (!extra.empty()) {
    NoticeOnce(
        warned_of_columns_,
        fmt::format("{}: ignoring columns that the model does not have: {}", name, Listed(extra)));
  }
}

void Recognizer::RefuseNoLabel(const TableLayout& layout, const std::string& name) const {
  const std::string& given = options_.input.label;
  throw InvalidArgument(
      fmt::format("{} has no label column: none is called {}; name one of these with --label: {}{}",
                  name, given.empty() ? "label, click, target or y" : Quoted(given),
                  Listed(NamesOf(layout.columns)), EncodingHint(layout)));
}

void Recognizer::NoticeOnce(bool& given, const std::string& line) const {
  if (!std::exchange(given, true) && options_.notice) options_.notice(line);
}

}  // namespace cr::learn
