#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <fmt/core.h>

#include "learn/formats/feature_hash.h"
#include "learn/formats/parser.h"
#include "learn/text/text.h"

namespace cr::learn {
namespace {

constexpr std::size_t kCriteoIdBytes = 8;
constexpr double kExactIntegersEnd = 0x1p53;
// Beyond this many standard deviations a value grows by its logarithm, so that one outlier cannot
// swamp a row.
constexpr double kLinearDeviations = 4;

std::int64_t ComputeBin(std::int64_t count) {
  if (count <= 2) return count;
  const double log = std::log(static_cast<double>(count));
  return static_cast<std::int64_t>(log * log);
}

const std::array<std::uint8_t, 8192>& SmallBins() {
  static const auto bins = [] {
    std::array<std::uint8_t, 8192> table;
    for (std::size_t i = 0; i < table.size(); ++i) {
      table[i] = static_cast<std::uint8_t>(ComputeBin(static_cast<std::int64_t>(i)));
    }
    return table;
  }();
  return bins;
}

// The value of one to four digits, read at once because a loop over them would mispredict. 0 for no
// text. All ones for other text, or if `record` does not have four bytes from the cell's start.
std::uint32_t ShortCount(std::string_view cell, std::string_view record) {
  std::uint32_t digits = 0;
  const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(cell.data()) -
                                reinterpret_cast<std::uintptr_t>(record.data());
  if (cell.size() > sizeof digits || offset > record.size() ||
      record.size() - offset < sizeof digits)
    return ~0U;
  std::memcpy(&digits, cell.data(), sizeof digits);
  digits = static_cast<std::uint32_t>(std::uint64_t{digits ^ 0x30303030}
                                      << (8 * (sizeof digits - cell.size())));
  if ((((digits + 0x76767676) | digits) & 0x80808080) != 0) return ~0U;
  const std::uint32_t pairs = (digits * 10 + (digits >> 8)) & 0x00ff00ff;
  return (pairs & 0xff) * 100 + (pairs >> 16);
}

bool IsAsciiId(const char* id) {
  std::uint64_t bytes = 0;
  static_assert(sizeof bytes == kCriteoIdBytes);
  std::memcpy(&bytes, id, sizeof bytes);
  return (bytes & 0x8080808080808080) == 0;
}

// Rules out most text at its first letter, and hexadecimal ids such as 12e45678 too.
bool MayBeNumber(std::string_view cell) {
  for (std::size_t i = 0; i < cell.size(); ++i) {
    const char lower = static_cast<char>(cell[i] | 0x20);
    if (lower >= 'a' && lower <= 'z' && (lower != 'e' || cell.size() - i > 5)) return false;
  }
  return true;
}

// Returns one spelling for all the ways to write a number, true or false; or nothing for any other
// category. Digits are never rounded, however many.
std::optional<std::string_view> Canonical(std::string_view cell, Decimal decimal,
                                          std::string& storage) {
  const std::size_t digits = std::find_if_not(cell.begin(), cell.end(), IsDigit) - cell.begin();
  const std::string_view rest = cell.substr(digits);
  const bool zero_fraction = rest.starts_with(decimal == Decimal::kComma ? ',' : '.') &&
                             rest.find_first_not_of('0', 1) == std::string_view::npos;
  if (digits > 0 && (rest.empty() || zero_fraction)) {
    const std::size_t first = std::min(cell.find_first_not_of('0'), digits - 1);
    return cell.substr(first, digits - first);
  }
  const auto number = MayBeNumber(cell) ? ParseCell(cell, decimal) : std::nullopt;
  if (number && std::abs(*number) < kExactIntegersEnd) {
    storage.resize(32);
    char* const first = storage.data();
    char* const last = first + storage.size();
    const auto whole = static_cast<std::int64_t>(*number);
    const auto result = static_cast<double>(whole) == *number ? std::to_chars(first, last, whole)
                                                              : std::to_chars(first, last, *number);
    return std::string_view(first, result.ptr);
  }
  for (const absl::string_view word : {"true", "false"}) {
    if (cell.size() == word.size() && absl::EqualsIgnoreCase({cell.data(), cell.size()}, word)) {
      return std::string_view(word.data(), word.size());
    }
  }
  return std::nullopt;
}

class TableParser final : public Parser {
 public:
  TableParser(const TableLayout& layout, Labels labels) : layout_(layout) {
    for (std::size_t i = 0; i < layout.columns.size(); ++i) {
      const Column& column = layout.columns[i];
      if (!column.name.empty()) cells_least_ = i + 1;
      if (column.role == Role::kLabel && labels == Labels::kRequired) label_ = i;
      if (!IsFeature(column.role)) continue;
      features_.push_back({i, NameSeed(absl::AsciiStrToLower(column.name)), column.role});
    }
    ones_.assign(features_.size(), 1);
  }

  std::optional<Label> Parse(std::string_view record, ParserScratch& scratch,
                             Rows& rows) const override {
    Cells& cells = scratch.cells;
    if (!cells.Split(record, layout_.delimiter)) {
      Refuse(cells.size() - 1, cells[cells.size() - 1], "opens a quotation that is never closed");
    }
    const std::size_t used = cells.Used();
    if (used == 0 || IsHeader(cells)) return std::nullopt;
    if (cells.size() < cells_least_ || used > layout_.columns.size()) {
      if (record.starts_with("# ")) return std::nullopt;
      RefuseSize(record, cells);
    }

    const Label label = label_ ? ParseLabel(cells[*label_], layout_.decimal) : Label::kMissing;
    if (label_ && !IsBinary(label)) throw BadLabel(label, cells[*label_], ColumnName(*label_));
    const std::size_t begin = rows.keys.size();
    rows.keys.resize(begin + features_.size());
    rows.values.insert(rows.values.end(), ones_.begin(), ones_.end());
    std::uint64_t* const keys = rows.keys.data();
    std::size_t end = begin;
    for (const Feature& feature : features_) {
      const std::string_view cell = cells[feature.cell];
      // Which of Criteo's cells are empty cannot be predicted, so those get a key that is dropped.
      if (feature.role == Role::kToken && (cell.size() & ~kCriteoIdBytes) == 0) {
        const std::size_t present = cell.size() / kCriteoIdBytes;
        const std::array<const char*, 2> texts = {"00000000", cell.data()};
        if (!IsAsciiId(texts[present])) [[unlikely]] {
          Text(feature.cell, cell, scratch.text);
        }
        keys[end] = FixedTextKey<kCriteoIdBytes>(feature.seed, texts[present]);
        end += present;
      } else if (feature.role == Role::kCount) {
        if (const std::uint32_t count = ShortCount(cell, record); count < small_bins_.size()) {
          keys[end] = BinKey(feature.seed, small_bins_[count]);
          end += !cell.empty();
        } else if (const auto bin = cell.empty() ? std::nullopt : AnyBin(feature, cell)) {
          keys[end++] = BinKey(feature.seed, *bin);
        }
      } else if (cell.size() > 4 || !IsMissing(cell)) {
        if (feature.role != Role::kToken && feature.role != Role::kCategory) {
          rows.values[end] = Standardized(feature, cell);
        }
        keys[end++] = KeyOf(feature, cell, scratch.text);
      }
    }
    rows.keys.resize(end);
    rows.values.resize(end);
    rows.EndRow(label == Label::kPositive);
    return label;
  }

 private:
  struct Feature {
    std::size_t cell;
    std::uint64_t seed;
    Role role;
  };

  std::uint64_t KeyOf(const Feature& feature, std::string_view cell, std::string& storage) const {
    if (feature.role == Role::kToken) {
      // A token is hashed byte for byte, but must still be valid text.
      Text(feature.cell, cell, storage);
      return TextKey(feature.seed, cell);
    }
    if (feature.role != Role::kCategory) return NumericKey(feature.seed);
    const std::optional<std::string_view> canonical = Canonical(cell, layout_.decimal, storage);
    return TextKey(feature.seed, canonical ? *canonical : Text(feature.cell, cell, storage));
  }

  std::string_view Text(std::size_t column, std::string_view cell, std::string& storage) const {
    if (const auto text = layout_.encoding.ToText(cell, storage)) return *text;
    throw InvalidText(layout_.encoding, cell, ColumnName(column));
  }

  std::optional<std::int64_t> AnyBin(const Feature& feature, std::string_view cell) const {
    std::uint64_t count = 0;
    bool plain = cell.size() <= 15;
    for (const char c : cell) {
      plain &= IsDigit(c);
      count = count * 10 + static_cast<unsigned char>(c - '0');
    }
    if (plain) return ComputeBin(static_cast<std::int64_t>(count));
    if (IsMissing(cell)) return std::nullopt;
    const double value = Number(feature, cell);
    if (value != std::floor(value) || std::abs(value) >= 0x1p63) {
      Refuse(feature.cell, cell, "is not a 64-bit whole number; --numeric takes any number");
    }
    return ComputeBin(static_cast<std::int64_t>(value));
  }

  float Standardized(const Feature& feature, std::string_view cell) const {
    const Column& column = layout_.columns[feature.cell];
    const double x = (Number(feature, cell) - column.center) / column.scale;
    if (std::abs(x) <= kLinearDeviations) return static_cast<float>(x);
    const double beyond =
        std::min(std::abs(x), std::numeric_limits<double>::max()) - kLinearDeviations;
    return static_cast<float>(std::copysign(kLinearDeviations + std::log1p(beyond), x));
  }

  double Number(const Feature& feature, std::string_view cell) const {
    if (const std::optional<double> value = ParseCell(cell, layout_.decimal)) return *value;
    // In a one-byte encoding, a currency sign or a no-break space is recognised only as text.
    std::string storage;
    cell = Trim(Text(feature.cell, cell, storage));
    if (const std::optional<double> value = ParseCell(cell, layout_.decimal)) return *value;
    if (ParseCell(cell, Decimal::kPoint) || ParseCell(cell, Decimal::kComma)) {
      Refuse(feature.cell, cell,
             layout_.decimal == Decimal::kUnknown
                 ? "may have a decimal comma or a thousands comma; give --decimal comma or point"
                 : "has another decimal mark than the rest of the file; see --decimal");
    }
    Refuse(feature.cell, cell, "is not a finite number; --categorical takes any text");
  }

  // Files that were joined with cat have a header where each began.
  bool IsHeader(const Cells& cells) const {
    return layout_.has_header &&
           std::equal(layout_.header.begin(), layout_.header.end(), cells.begin(), cells.end());
  }

  std::string ColumnName(std::size_t cell) const {
    if (cell >= layout_.columns.size()) return std::to_string(cell + 1);
    return fmt::format("{} ({})", cell + 1, Listed({&layout_.columns[cell].name, 1}));
  }

  [[noreturn]] void Refuse(std::size_t cell, std::string_view text, std::string problem) const {
    throw BadRow{ColumnName(cell), Quoted(text), std::move(problem)};
  }

  [[noreturn]] void RefuseSize(std::string_view record, const Cells& cells) const {
    const bool few = cells.size() < cells_least_;
    Refuse(
        few ? cells.size() : layout_.columns.size(), record,
        fmt::format("has {} {}, but {} has {}", cells.size(), cells.size() == 1 ? "cell" : "cells",
                    layout_.has_header ? "the header" : "a row of this file",
                    few ? cells_least_ : layout_.columns.size()));
  }

  const TableLayout layout_;
  const std::array<std::uint8_t, 8192>& small_bins_ = SmallBins();
  std::vector<Feature> features_;
  std::vector<float> ones_;
  std::optional<std::size_t> label_;
  std::size_t cells_least_ = 0;  // Columns with no name at the end of the header may be left off.
};

}  // namespace

std::unique_ptr<Parser> MakeTableParser(const TableLayout& layout, Labels labels) {
  return std::make_unique<TableParser>(layout, labels);
}

}  // namespace cr::learn
