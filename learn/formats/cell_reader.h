#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "learn/formats/schema.h"
#include "learn/text/encoding.h"
#include "learn/text/numbers.h"

// From one cell of a column to its features.
namespace cr::learn {

// The bin of one of Criteo's integers.
std::int64_t ComputeBin(std::int64_t count);
// Beyond `linear`, a value grows by its logarithm, so that one outlier cannot swamp a row.
float Tamed(double value, double linear);
// A standardised value is linear up to this. Stored models depend on it.
inline constexpr double kLinearDeviations = 10;
inline constexpr double kVersion1LinearDeviations = 4;

// The seed of the hashes of a column's cells.
std::uint64_t ColumnSeed(const std::string& name);
// For messages: "3 (price)".
std::string ColumnName(std::size_t cell, const std::string& name);

// A column at its place in one input.
struct Field {
  Field(std::size_t place, const Column& of);

  std::size_t cell;
  std::uint64_t seed;
  Role role;
  std::uint64_t group;  // For Crosses.
  Column column;
};

// Immutable.
class CellReader {
 public:
  static constexpr std::size_t kFeaturesMax = 2;

  CellReader(const Schema& schema, Decimal decimal, Encoding encoding)
      : linear_deviations_(schema.version == 1 ? kVersion1LinearDeviations : kLinearDeviations),
        decimal_(decimal),
        encoding_(std::move(encoding)) {}

  // Writes the cell's features, and returns how many. `values` must hold ones, since only other
  // values are written. Throws BadRow.
  std::size_t Read(const Field& field, std::string_view cell, std::string& storage,
                   std::uint64_t* keys, float* values) const;
  // Throws BadRow unless the cell is valid text.
  std::string_view Text(const Field& field, std::string_view cell, std::string& storage) const;

 private:
  std::uint64_t CategoryKey(const Field& field, std::string_view cell, std::string& storage) const;
  float Standardized(const Column& column, double number) const;
  std::int64_t Bin(const Field& field, std::string_view cell) const;
  // Returns nothing for text. A number with the wrong decimal mark is a BadRow.
  std::optional<double> NumberIfAny(const Field& field, std::string_view cell) const;
  double Number(const Field& field, std::string_view cell) const;

  double linear_deviations_;
  Decimal decimal_;
  Encoding encoding_;
};

}  // namespace cr::learn
