#include "learn/reading/profile.h"

#include <algorithm>
#include <cmath>

#include "learn/formats/other_header.h"
#include "learn/text/cells.h"
#include "learn/text/text.h"

namespace cr::learn {
namespace {

constexpr std::size_t kDistinctMax = 3;
constexpr std::size_t kPlaceholdersLeast = 10;

void NoteDistinct(std::string_view cell, std::vector<std::string>& distinct) {
  if (distinct.size() < kDistinctMax && std::ranges::count(distinct, cell) == 0)
    distinct.emplace_back(cell);
}

}  // namespace

void Profile::Numbers::Add(double value) {
  // Bounded so that the squares stay finite.
  value = std::clamp(value, -1e150, 1e150);
  fractions = fractions || value != std::floor(value);
  largest = std::max(largest, std::abs(value));
  const double step = value - mean;
  mean += step / static_cast<double>(++count);
  squares += step * (value - mean);
  sample.Add(value);
}

void Profile::Summary::Add(std::string_view cell) {
  if (IsMissing(cell)) return;
  ++present;
  NoteDistinct(cell, distinct);
  labels += IsBinary(ParseLabel(cell, Decimal::kComma));
  const std::optional<double> with_point = ParseCell(cell, Decimal::kPoint);
  const std::optional<double> with_comma = ParseCell(cell, Decimal::kComma);
  if (!with_point && !with_comma) NoteDistinct(cell, distinct_texts);
  if (with_point) point.Add(*with_point);
  if (with_comma) comma.Add(*with_comma);
  point.exclusive += with_point && !with_comma;
  comma.exclusive += with_comma && !with_point;
  if (with_point && with_comma && with_point != with_comma) {
    ++(cell.find(',') != std::string_view::npos ? ambiguous_commas : ambiguous_points);
  }
}

Profile::Profile(const Records& records, char delimiter, const std::vector<std::string>& header,
                 const Encoding& encoding)
    : delimiter_(delimiter), columns_(header.size()) {
  std::size_t least = header.size();
  while (least > 0 && header[least - 1].empty()) --least;
  const OtherHeader other_header(header, delimiter, encoding);
  OtherHeader::Places places;  // Of the cells under the latest header.
  for (std::size_t i = 0; i < header.size(); ++i) places.emplace_back(i);
  Cells cells;
  std::string storage;
  for (std::size_t i = 0, rows = 0; i < records.size() && rows < kProfileRows; ++i) {
    if (std::optional<OtherHeader::Places> other = other_header.Match(records[i])) {
      places = std::move(*other);
      least = places.size();
      while (least > 0 && !places[least - 1]) --least;
      continue;
    }
    if (!cells.Split(records[i], delimiter) || cells.size() < least) continue;
    const std::size_t used = cells.Used();
    if (used == 0 || used > places.size()) continue;
    if (std::equal(header.begin(), header.end(), cells.begin(), cells.end())) continue;
    for (std::size_t cell = 0; cell < used; ++cell) {
      if (!places[cell]) continue;
      columns_[*places[cell]].Add(
          Trim(encoding.ToText(cells[cell], storage).value_or(cells[cell])));
    }
    ++rows;
  }
}

Profile::DecimalGuess Profile::GuessDecimal() const {
  std::size_t points = 0;
  std::size_t commas = 0;
  std::size_t ambiguous = 0;
  std::size_t ambiguous_points = 0;
  for (const Summary& column : columns_) {
    const bool mostly_text = 2 * (column.point.count + column.comma.exclusive) <= column.present;
    if (mostly_text && column.distinct_texts.size() == kDistinctMax) continue;
    // "1,0" among labels is two labels, unless semicolons suggest a decimal comma.
    if (delimiter_ != ';' && 2 * column.labels > column.present) continue;
    points += column.point.exclusive;
    commas += column.comma.exclusive;
    ambiguous += column.ambiguous_commas;
    ambiguous_points += column.ambiguous_points;
  }
  if (points > 0 && (points >= commas || delimiter_ == ',')) return {Decimal::kPoint};
  if (commas > 0) return {Decimal::kComma};
  if (ambiguous > 0 && delimiter_ == ';') return {Decimal::kComma, ','};
  if (ambiguous > 0 && delimiter_ == ',') return {Decimal::kPoint, ','};
  if (ambiguous_points > 0 && delimiter_ == ';') return {Decimal::kPoint, '.'};
  return {};
}

bool Profile::HoldsLabels(std::size_t column) const {
  return 2 * columns_[column].labels > columns_[column].present;
}

bool Profile::HoldsFractions(std::size_t column, Decimal decimal) const {
  const Summary& summary = columns_[column];
  // Numbers with the wrong or an unknown mark count, to be refused rather than taken as text.
  const std::size_t numbers = summary.point.count + summary.comma.exclusive;
  const bool doubtful = decimal == Decimal::kUnknown && summary.ambiguous_commas > 0;
  const bool other_mark = numbers > summary.With(decimal).count;
  return 2 * numbers >= summary.present &&
         (summary.With(decimal).fractions || doubtful || other_mark);
}

bool Profile::HoldsQuantities(std::size_t column, Decimal decimal) const {
  const Summary& summary = columns_[column];
  const Numbers& numbers = summary.With(decimal);
  const bool placeholders = summary.distinct_texts.size() < kDistinctMax && numbers.squares > 0;
  return (10 * numbers.count >= 9 * summary.present || placeholders) && numbers.largest < 1e15;
}

bool Profile::HoldsPlaceholders(std::size_t column, Decimal decimal) const {
  const Summary& summary = columns_[column];
  const std::size_t texts = summary.present - summary.point.count - summary.comma.exclusive;
  return summary.distinct_texts.size() < kDistinctMax &&
         texts >= std::max(kPlaceholdersLeast, summary.present / 100) &&
         texts + summary.With(decimal).count == summary.present;
}

bool Profile::HoldsNothing(std::size_t column, Decimal decimal) const {
  const Numbers& numbers = columns_[column].With(decimal);
  return numbers.count == columns_[column].present && numbers.largest == 0;
}

void Profile::Standardize(std::size_t column, Decimal decimal, Column& out) const {
  const Numbers& numbers = columns_[column].With(decimal);
  const double deviation =
      std::sqrt(numbers.squares / static_cast<double>(std::max<std::size_t>(numbers.count, 1)));
  const Moments moments = numbers.sample.WithoutOutliers({numbers.mean, deviation});
  out.center = moments.mean;
  out.scale = moments.deviation > 0 ? moments.deviation : std::max(std::abs(moments.mean), 1.0);
}

}  // namespace cr::learn
