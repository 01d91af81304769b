#include "learn/formats/cell_reader.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <fmt/core.h>

#include "learn/formats/bad_row.h"
#include "learn/formats/crosses.h"
#include "learn/formats/feature_hash.h"

namespace cr::learn {
namespace {

constexpr double kExactIntegersEnd = 0x1p53;
constexpr double kOpenValueMax = 1e30;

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

[[noreturn]] void Refuse(const Field& field, std::string_view cell, std::string problem) {
  throw BadRow{ColumnName(field.cell, field.column.name), Quoted(cell), std::move(problem)};
}

}  // namespace

std::int64_t ComputeBin(std::int64_t count) {
  if (count <= 2) return count;
  const double log = std::log(static_cast<double>(count));
  return static_cast<std::int64_t>(log * log);
}

float Tamed(double value, double linear) {
  if (std::abs(value) <= linear) return static_cast<float>(value);
  const double beyond = std::min(std::abs(value), std::numeric_limits<double>::max()) - linear;
  return static_cast<float>(std::copysign(linear + std::log1p(beyond), value));
}

std::uint64_t ColumnSeed(const std::string& name) { return NameSeed(absl::AsciiStrToLower(name)); }

std::string ColumnName(std::size_t cell, const std::string& name) {
  return fmt::format("{} ({})", cell + 1, Listed({&name, 1}));
}

Field::Field(std::size_t place, const Column& of)
    : cell(place),
      seed(ColumnSeed(of.name)),
      role(of.role),
      group(Crosses::GroupNamed(FoldCase(of.name))),
      column(of) {}

std::size_t CellReader::Read(const Field& field, std::string_view cell, std::string& storage,
                             std::uint64_t* keys, float* values) const {
  if (cell.size() <= 4 && IsMissing(cell)) return 0;
  if (field.role == Role::kToken) {
    // A token is hashed byte for byte, but must still be valid text.
    Text(field, cell, storage);
    keys[0] = TextKey(field.seed, cell);
  } else if (field.role == Role::kCount) {
    keys[0] = BinKey(field.seed, Bin(field, cell));
  } else if (field.role == Role::kNumeric) {
    values[0] = Standardized(field.column, Number(field, cell));
    keys[0] = NumericKey(field.seed);
  } else if (const auto number = field.role != Role::kCategory && MayBeNumber(cell)
                                     ? NumberIfAny(field, cell)
                                     : std::nullopt) {
    values[0] = field.role == Role::kWhole
                    ? Standardized(field.column, *number)
                    : static_cast<float>(std::clamp(*number, -kOpenValueMax, kOpenValueMax));
    keys[0] = NumericKey(field.seed);
    keys[1] =
        *number == std::floor(*number) ? CategoryKey(field, cell, storage) : BinKey(field.seed, 0);
    return 2;
  } else {
    keys[0] = CategoryKey(field, cell, storage);
  }
  return 1;
}

std::uint64_t CellReader::CategoryKey(const Field& field, std::string_view cell,
                                      std::string& storage) const {
  const std::optional<std::string_view> canonical = Canonical(cell, decimal_, storage);
  return TextKey(field.seed, canonical ? *canonical : Text(field, cell, storage));
}

std::string_view CellReader::Text(const Field& field, std::string_view cell,
                                  std::string& storage) const {
  if (const auto text = encoding_.ToText(cell, storage)) return *text;
  throw InvalidText(encoding_, cell, ColumnName(field.cell, field.column.name));
}

float CellReader::Standardized(const Column& column, double number) const {
  return Tamed((number - column.center) / column.scale, linear_deviations_);
}

std::int64_t CellReader::Bin(const Field& field, std::string_view cell) const {
  std::uint64_t count = 0;
  bool plain = cell.size() <= 15;
  for (const char c : cell) {
    plain &= IsDigit(c);
    count = count * 10 + static_cast<unsigned char>(c - '0');
  }
  if (plain) return ComputeBin(static_cast<std::int64_t>(count));
  const double value = Number(field, cell);
  if (value != std::floor(value) || std::abs(value) >= 0x1p63) {
    Refuse(field, cell, "is not a 64-bit whole number; --numeric takes any number");
  }
  return ComputeBin(static_cast<std::int64_t>(value));
}

std::optional<double> CellReader::NumberIfAny(const Field& field, std::string_view cell) const {
  if (const std::optional<double> value = ParseCell(cell, decimal_)) return value;
  // In a one-byte encoding, a currency sign or a no-break space is recognised only as text.
  std::string storage;
  cell = Trim(Text(field, cell, storage));
  if (const std::optional<double> value = ParseCell(cell, decimal_)) return value;
  if (!ParseCell(cell, Decimal::kPoint) && !ParseCell(cell, Decimal::kComma)) return std::nullopt;
  Refuse(field, cell,
         decimal_ == Decimal::kUnknown
             ? "may have a decimal comma or a thousands comma; give --decimal comma or point"
             : "has another decimal mark than the rest of the file; see --decimal");
}

double CellReader::Number(const Field& field, std::string_view cell) const {
  if (const std::optional<double> value = NumberIfAny(field, cell)) return *value;
  std::string storage;
  Refuse(field, Trim(Text(field, cell, storage)),
         "is not a finite number; --categorical takes any text");
}

}  // namespace cr::learn
