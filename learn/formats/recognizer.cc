#include "learn/formats/recognizer.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include <chainring/error.h>
#include <fmt/core.h>

#include "learn/formats/profile.h"
#include "learn/formats/sniff.h"
#include "learn/text/text.h"

namespace cr::learn {
namespace {

using chainring::InvalidArgument;
using Wait = LineReader::Wait;

constexpr std::array<std::string_view, 4> kLabelNames = {"label", "click", "target", "y"};
constexpr std::size_t kColumnsMax = 100'000;

// pandas writes its row numbers under no name, and reads them back as "Unnamed: 0".
bool IsNameless(const std::string& name) { return name.empty() || name.starts_with("Unnamed: "); }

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
void StandardizeNumericColumns(const Records& records, TableLayout& layout) {
  const Profile profile(records, layout.delimiter, layout.header, layout.encoding);
  for (std::size_t i = 0; i < layout.columns.size(); ++i) {
    Column& column = layout.columns[i];
    if (column.role == Role::kNumeric) profile.Standardize(i, layout.decimal, column);
  }
}

// Returns an ending for a message about a missing column, which a wrong encoding may have hidden.
std::string EncodingHint(const TableLayout& layout) {
  for (std::size_t i = 0; i < layout.columns.size(); ++i) {
    if (const auto fault = InvalidName(layout, i)) return "; in " + *fault;
  }
  return "";
}

// kCount for I1 to I13, and kToken for C1 to C26.
std::optional<Role> CriteoRole(const std::string& name) {
  const std::string folded = FoldCase(name);
  for (std::size_t i = 1; i <= kCriteoFeatures - kCriteoCounts && folded.size() <= 3; ++i) {
    if (folded == "c" + std::to_string(i)) return Role::kToken;
    if (i <= kCriteoCounts && folded == "i" + std::to_string(i)) return Role::kCount;
  }
  return std::nullopt;
}

// Whether the lines go on from an earlier part, as when a file was cut up with split(1).
bool Continues(const Records& lines, const TableLayout& layout) {
  Cells cells;
  if (!cells.Split(lines[0], layout.delimiter) || cells.size() != layout.columns.size()) {
    return false;
  }
  for (std::size_t i = 0; i < cells.size(); ++i) {
    if (layout.columns[i].role == Role::kLabel)
      return IsBinary(ParseLabel(cells[i], layout.decimal));
  }
  return false;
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
    const Header header = ChooseHeader(head, format, name);
    met_columns_ = true;
    return OpenTable(lines, header, format, name);
  }
  if (!options_.schema) {
    const Schema schema{format};
    CheckOptionsFit(options_.input, schema, name);
    options_.schema = schema;
  }
  return MakeSparseParser(format, options_.labels, last_encoding_);
}

std::unique_ptr<Parser> Recognizer::Adopt(const Schema& schema, const std::string& name) {
  options_.schema = schema;
  CheckKeys(name);
  if (!HasColumns(last_format_)) {
    return MakeSparseParser(last_format_, options_.labels, last_encoding_);
  }
  for (Column& column : last_layout_->columns) {
    if (column.role != Role::kLabel) column = {.name = column.name};
  }
  MatchRoles(*last_layout_, name);
  return MakeTableParser(*last_layout_, options_.labels);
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
  if (!HasColumns(format)) return format != Format::kAuto;
  return SniffFormat(head, Known()) == Format::kCriteo || FindHeader(head, Known()) ||
         (last_layout_ && Continues(head, *last_layout_));
}

void Recognizer::CheckKeys(const std::string& name) const {
  if (!options_.schema || SharesKeys(last_format_, options_.schema->format)) return;
  throw InvalidArgument(fmt::format(
      "{} is in the {} format, but the model is trained on {}, whose features have other keys",
      name, FormatName(last_format_), FormatName(options_.schema->format)));
}

KnownNames Recognizer::Known() const {
  KnownNames known{.encoding = last_encoding_};
  if (options_.input.label.empty()) {
    for (const std::string_view name : kLabelNames) known.labels.emplace(name);
  } else {
    known.labels.insert(FoldCase(Trim(options_.input.label)));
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
  const bool continues = last_layout_ && last_layout_->has_header && Continues(head, *last_layout_);
  if (continues && format == Format::kCsv)
    return {last_layout_->delimiter, 0, last_layout_->header};
  if (std::optional<Header> header = FindHeader(head, Known())) return std::move(*header);
  if (format == Format::kCriteo) return CriteoHeader(head);

  const std::optional<Header> guess = GuessHeader(head);
  if (!guess || Trim(head[0]).starts_with('{')) {
    throw InvalidArgument(fmt::format(
        "{}, line {}: {} starts none of LIBSVM, libffm, Vowpal Wabbit text, Criteo TSV, and CSV or "
        "TSV with a header and a label column",
        name, head.places[0].line, Quoted(head[0])));
  }
  if (std::any_of(guess->cells.begin(), guess->cells.end(), ParseNumber) &&
      options_.input.label.empty()) {
    throw InvalidArgument(
        fmt::format("{} has no header, and so no label column: add a line of column names above {}",
                    name, Quoted(head[0])));
  }
  format = Format::kCsv;
  return *guess;  // OpenTable refuses this header, and names the missing column.
}

std::unique_ptr<Parser> Recognizer::OpenTable(LineReader& lines, const Header& header,
                                              Format format, const std::string& name) {
  lines.SetDelimiter(header.delimiter);
  Records records;
  for (std::size_t i = 0; i < header.records; ++i) lines.Next(1, Wait::kForAll, records);
  const std::uint64_t header_line = records.size() > 0 ? records.places[0].line : 1;
  // Twice as many records are read as are profiled, because some records are not rows.
  const bool has_rows = lines.Peek(2 * kProfileRows, wait(), records);
  const Profile profile(records, header.delimiter, header.cells);

  TableLayout layout{.delimiter = header.delimiter,
                     .decimal = ChooseDecimal(profile, name),
                     .has_header = header.records > 0 || format == Format::kCsv,
                     .columns = NameColumns(header, last_encoding_, name),
                     .header = header.cells,
                     .header_line = header_line,
                     .encoding = last_encoding_};
  if (const std::optional<std::size_t> label = FindLabel(layout.columns, profile, name)) {
    layout.columns[*label].role = Role::kLabel;
  } else if (options_.labels == Labels::kRequired) {
    if (!layout.has_header && header.cells.size() == kCriteoFeatures) {
      throw InvalidArgument(name + " has no label column: its rows have Criteo's 39 features only");
    }
    RefuseNoLabel(layout, name);
  }
  if (!has_rows) return nullptr;

  if (options_.schema) {
    MatchRoles(layout, name);
  } else {
    InferRoles(layout, profile);
    CheckFeatureNames(layout, name);
    StandardizeNumericColumns(records, layout);
    Schema schema{format, layout.columns, options_.input.decimal};
    std::erase_if(schema.columns, [](const Column& column) { return column.name.empty(); });
    CheckOptionsFit(options_.input, schema, name);
    if (std::none_of(schema.columns.begin(), schema.columns.end(),
                     [](const Column& column) { return IsFeature(column.role); })) {
      throw InvalidArgument(name + " has no column to learn from: all but the label are ignored");
    }
    DescribeColumns(schema, options_.notice);
    if (format == Format::kCsv && lines.paused() && records.size() < kProfileRows &&
        options_.notice) {
      options_.notice(fmt::format(
          "{} paused, so that is judged from only {} of the usual {} rows; --numeric and "
          "--categorical set the roles of a new table's columns",
          name, records.size(), kProfileRows));
    }
    options_.schema = std::move(schema);
  }
  last_layout_ = layout;
  return MakeTableParser(layout, options_.labels);
}

Decimal Recognizer::ChooseDecimal(const Profile& profile, const std::string& name) {
  const auto [decimal, mark] = profile.GuessDecimal();
  std::string_view given = options_.input.decimal;
  const bool doubtful = mark != 0 || decimal == Decimal::kUnknown;
  if (given.empty() && doubtful && options_.schema) given = options_.schema->decimal;
  if (!given.empty()) return given == "comma" ? Decimal::kComma : Decimal::kPoint;
  if (mark != 0) {
    const bool comma = decimal == Decimal::kComma;
    NoticeOnce(warned_of_decimal_,
               fmt::format("{}: taking the mark in a number such as 1{}234 for a {} mark; if that "
                           "is wrong, give --decimal {}",
                           name, mark, comma == (mark == ',') ? "decimal" : "thousands",
                           comma ? "point" : "comma"));
  }
  return decimal;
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

void Recognizer::InferRoles(TableLayout& layout, const Profile& profile) const {
  const auto has_role = [](const Column& column) { return CriteoRole(column.name).has_value(); };
  const bool criteo =
      std::count_if(layout.columns.begin(), layout.columns.end(), has_role) == kCriteoFeatures;
  for (std::size_t i = 0; i < layout.columns.size(); ++i) {
    Column& column = layout.columns[i];
    if (column.role == Role::kLabel) continue;
    const std::optional<Role> in_criteo = criteo ? CriteoRole(column.name) : std::nullopt;
    if (const std::optional<Role> demanded = DemandedRole(options_.input, column.name)) {
      column.role = *demanded;
    } else if (IsNameless(column.name) || (criteo && FoldCase(column.name) == "id")) {
      column.role = Role::kIgnored;
    } else if (in_criteo != Role::kToken && profile.HoldsFractions(i, layout.decimal)) {
      column.role = Role::kNumeric;
    } else {
      column.role = in_criteo.value_or(Role::kCategory);
    }
  }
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
