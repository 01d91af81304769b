#include "cli/transfer/row_parser.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "cli/output/errors.h"
#include "core/base/limits.h"
#include "learn/text/text.h"
#include "worker/backup/formats/text_format.h"

namespace cr::cli {
namespace {

using chainring::InvalidArgument;
using learn::Decimal;

constexpr std::size_t kNone = std::string_view::npos;
constexpr std::size_t kLinesAboveMax = 16;

bool Has(std::string_view text, char c) { return text.find(c) != kNone; }

std::size_t CountDigits(std::string_view text) {
  return std::count_if(text.begin(), text.end(), learn::IsDigit);
}

std::string WithPoint(std::string_view cell) {
  std::string text(cell);
  std::replace(text.begin(), text.end(), ',', '.');
  return text;
}

bool StartsLikeNumber(std::string_view cell) {
  const std::size_t at = cell.find_first_not_of("+-.");
  return at != kNone && learn::IsDigit(cell[at]);
}

bool IsValue(std::string_view cell) {
  return learn::IsMissing(cell) || learn::ParseNumber(WithPoint(cell)).has_value();
}

bool NamesKey(std::string_view cell) {
  const std::string name = learn::FoldCase(cell);
  return name == "key" || name == "keys" || name == "id";
}

// What pandas calls a column of row numbers.
bool Unnamed(std::string_view cell) { return cell.empty() || cell.starts_with("Unnamed: "); }

// Values may hold commas, so it is what follows the first cell that tells.
char DelimiterOf(std::string_view line) {
  line = line.substr(0, line.find('#'));
  if (Has(line, ';')) return ';';
  const std::size_t next = line.find_first_not_of(" \t", line.find_first_of(" \t,|"));
  return next != kNone && (line[next] == ',' || line[next] == '|') ? line[next] : ' ';
}

std::optional<Key> ReadKey(std::string_view cell) {
  if (cell.starts_with('+')) cell.remove_prefix(1);
  Key key = 0;
  const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), key);
  if (error != std::errc()) return std::nullopt;
  if (end == cell.data() + cell.size()) return key;
  // A key that has been through a float, as "260.0" or "2.60e+02", must show that it lost no
  // digits. "1.000" may be a thousand.
  const std::string_view mantissa = cell.substr(0, cell.find_first_of("eE"));
  const std::optional<double> value = learn::ParseNumber(cell);
  if (!value || *value != std::floor(*value) || *value >= 0x1p53 || cell.ends_with(".000")) {
    return std::nullopt;
  }
  key = static_cast<Key>(*value);
  if (CountDigits(mantissa) < std::to_string(key).size()) return std::nullopt;
  return key;
}

std::string NotAKey(std::string_view cell) {
  const bool rounded = learn::ParseNumber(WithPoint(cell)).value_or(0) >= 1e11 &&
                       cell.find_first_of(".,eE") != kNone;
  return fmt::format("expected a key (a whole number from 0 to 2^64 - 1), not {}{}",
                     learn::Quoted(cell),
                     rounded ? ", which may have been rounded: save keys as text or integers" : "");
}

bool MayBeThousands(std::string_view cell) {
  if (cell.starts_with('-') || cell.starts_with('+')) cell.remove_prefix(1);
  const std::size_t comma = cell.find(',');
  return comma >= 1 && comma <= 3 && cell[0] != '0' && cell.size() == comma + 4 &&
         CountDigits(cell) == comma + 3;
}

}  // namespace

std::string RowParser::At(const Place& place, std::size_t column, std::string_view fault) const {
  return fmt::format("{}, line {}{}: {}, in {}", name_, place.number,
                     column == 0 ? "" : fmt::format(", column {}", column), fault,
                     learn::Quoted(learn::Trim(place.text)));
}

void RowParser::Split(std::string_view line, char delimiter) {
  cells_.clear();
  if (delimiter == ' ' && !Has(line, '"') && !Has(line, learn::kNoBreakSpace[0]) &&
      line.size() < learn::Cells::kMax) {
    for (std::string_view word; !(word = learn::TakeWord(line)).empty();) cells_.push_back(word);
  } else {
    splitter_.Split(line, delimiter);
    cells_.assign(splitter_.begin(), splitter_.end());
  }
  while (!cells_.empty() && cells_.back().empty()) cells_.pop_back();
}

RowParser::Line RowParser::Parse(std::string_view line, std::uint64_t number) {
  const Place place{line, number};
  std::string_view text = learn::Trim(line);
  if (text.starts_with('#') || text.starts_with("\"#")) return Line::kNothing;
  if (const std::size_t comment = text.find('#');
      comment != kNone && learn::IsBlank(text[comment - 1])) {
    text = text.substr(0, comment);
  }
  if (!begun_) delimiter_ = DelimiterOf(text);
  Split(text, delimiter_);
  if (cells_.empty()) return Line::kNothing;
  if (!begun_) {
    if (!Begins(place)) return Line::kNothing;
    begun_ = true;
    tabs_ = delimiter_ == ' ' && Has(text, '\t');
    if (lines_above_ > 0) ReadHeader(place);
    Split(text, delimiter_);
  } else if (header_names_key_ && line == header_) {
    return Line::kNothing;  // Files that were joined have it again.
  }
  return ReadRow(place);
}

bool RowParser::Begins(const Place& place) {
  const auto filled = std::find_if(cells_.begin(), cells_.end(), [](auto c) { return !c.empty(); });
  const bool margin = header_names_key_ && header_.starts_with(delimiter_);
  if (StartsLikeNumber(margin ? *filled : cells_[0])) {
    if (!bad_row_.empty()) throw InvalidArgument(bad_row_);
    return true;
  }
  const std::string fault = At(place, 1, NotAKey(cells_[0]));
  if (lines_above_++ == 0) first_fault_ = fault;
  if (lines_above_ > kLinesAboveMax) throw InvalidArgument(first_fault_);
  header_ = place.text;
  header_number_ = place.number;
  // Words with spaces between them may be a title, which has "key" anywhere.
  const bool columns = delimiter_ != ' ' || Has(place.text, '\t');
  header_names_key_ = std::any_of(cells_.begin(), columns ? cells_.end() : filled + 1, NamesKey);
  bool numbered = cells_[0].empty();  // As pandas heads a matrix: ",0,1,2".
  for (std::size_t i = 1; numbered && i < cells_.size(); ++i) {
    numbered = cells_[i] == std::to_string(i - 1);
  }
  const auto values = std::count_if(cells_.begin() + 1, cells_.end(), IsValue);
  if (header_names_key_ || numbered || (cells_.size() > 1 && values == 0)) {
    bad_row_.clear();  // All above a header is its title.
  } else if (bad_row_.empty() && values > 0 && std::cmp_equal(values, cells_.size() - 1)) {
    bad_row_ = fault;
  }
  return false;
}

void RowParser::ReadHeader(const Place& first_row) {
  if (!header_names_key_) {
    if (!options_.note) return;
    return options_.note(fmt::format("{}: passed over {} as a title or header", name_,
                                     lines_above_ == 1
                                         ? fmt::format("line {}", header_number_)
                                         : fmt::format("the lines up to {}", header_number_)));
  }
  const std::size_t row_cells = cells_.size();
  // A row's leading tabs are no cells, but a header's may stand over row numbers.
  const std::string_view header = first_row.text.starts_with('\t') ? learn::Trim(header_) : header_;
  Split(header, delimiter_ == ' ' && Has(header, '\t') ? '\t' : delimiter_);
  const auto named = [&](std::string_view name) {
    return std::find_if(cells_.begin(), cells_.end(),
                        [&](std::string_view cell) { return learn::FoldCase(cell) == name; });
  };
  auto key = named("key");
  if (key == cells_.end()) key = std::find_if(cells_.begin(), cells_.end(), NamesKey);
  if (key == cells_.end()) return;
  if (cells_.size() != row_cells && (dim_ == 0 || key != cells_.begin())) {
    throw InvalidArgument(At(first_row, 0,
                             fmt::format("the row has {} cells, but the header in line {} has {}",
                                         row_cells, header_number_, cells_.size())));
  }
  key_column_ = key - cells_.begin();
  first_column_ = std::find_if_not(cells_.begin(), key, Unnamed) - cells_.begin();
}

RowParser::Line RowParser::ReadRow(const Place& place) {
  const std::string_view cell = key_column_ < cells_.size() ? cells_[key_column_] : "";
  const std::optional<Key> key = ReadKey(cell);
  if (!key) throw InvalidArgument(At(place, key_column_ + 1, NotAKey(cell)));
  key_ = *key;
  if (options_.dense_size != 0 && key_ >= options_.dense_size) {
    throw InvalidArgument(
        At(place, key_column_ + 1,
           fmt::format("the table is dense, with the keys 0 to {}", options_.dense_size - 1)));
  }
  const std::size_t count = cells_.size() - first_column_ - 1;
  if (count == 1 && cells_.back() == backup::kDeletedWord) {
    if (options_.deletions) return Line::kDeleted;
    throw InvalidArgument(At(place, 0, "only `import` deletes rows"));
  }
  values_.clear();
  for (std::size_t i = first_column_; i < cells_.size(); ++i) {
    if (i != key_column_) values_.push_back(ReadValue(place, i));
  }
  if (dim_ == 0) {
    if (count == 0 || count > kDimMax) {
      throw InvalidArgument(
          At(place, 0, fmt::format("expected 1 to {} values after the key", kDimMax)));
    }
    dim_ = static_cast<std::uint32_t>(count);
  }
  if (count == dim_) return Line::kRow;
  throw InvalidArgument(
      At(place, 0,
         fmt::format(
             "expected {} value{} after the key, as {}, not {}", dim_, dim_ == 1 ? "" : "s",
             options_.dim == 0 ? "in the first row" : fmt::format("the table's dim is {}", dim_),
             count)));
}

float RowParser::ReadValue(const Place& place, std::size_t column) {
  const std::string_view cell = cells_[column];
  const auto fault = [&](std::string_view cause) {
    return InvalidArgument(At(place, column + 1, fmt::format("{} {}", learn::Quoted(cell), cause)));
  };
  std::optional<float> value = learn::ParseFloat(cell);
  if (value) {
    if (decimal_ == Decimal::kPoint || !Has(cell, '.')) return *value;
    if (decimal_ == Decimal::kComma) throw fault("has a point, but earlier values a decimal comma");
    decimal_ = Decimal::kPoint;
    return *value;
  }
  if (Has(cell, ',') && (delimiter_ != ' ' || tabs_)) value = learn::ParseFloat(WithPoint(cell));
  if (!value) {
    throw InvalidArgument(At(
        place, column + 1,
        fmt::format("expected a finite 32-bit float such as -1.5, not {}", learn::Quoted(cell))));
  }
  if (decimal_ == Decimal::kPoint) throw fault("has a comma, but earlier values a decimal point");
  if (decimal_ == Decimal::kUnknown && delimiter_ != ';') {
    if (MayBeThousands(cell)) {
      throw fault("may have a decimal comma or a thousands mark; write it with a decimal point");
    }
    if (dim_ == 0 && cells_.size() - first_column_ == 2) {
      throw fault("may be one value or two; write it with a decimal point, or use semicolons");
    }
  }
  decimal_ = Decimal::kComma;
  return *value;
}

void RowParser::Finish() const {
  if (!begun_ && lines_above_ > 0 && !header_names_key_) throw InvalidArgument(first_fault_);
}

}  // namespace cr::cli
