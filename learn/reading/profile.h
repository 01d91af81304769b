#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "learn/formats/schema.h"
#include "learn/reading/sample.h"
#include "learn/text/lines.h"
#include "learn/text/numbers.h"

namespace cr::learn {

// A new model's columns are judged from this many rows, and a later input's decimal mark from
// fewer.
inline constexpr std::size_t kProfileRows = 10'000;
inline constexpr std::size_t kDecimalRows = 1000;

// What the first rows under a header hold, column by column.
class Profile {
 public:
  // Looks at up to kProfileRows records that have the header's cells and are not a header again.
  // Under the default encoding, the cells are judged as they are stored.
  Profile(const Records& records, char delimiter, const std::vector<std::string>& header,
          const Encoding& encoding = {});

  struct DecimalGuess {
    Decimal decimal = Decimal::kUnknown;
    char doubtful_mark = 0;  // Set if every number that has this mark could be read both ways.
  };
  DecimalGuess GuessDecimal() const;

  // Whether most cells are labels.
  bool HoldsLabels(std::size_t column) const;
  // Whether most cells are numbers, and not all of those whole.
  bool HoldsFractions(std::size_t column, Decimal decimal) const;
  // Whether the cells are numbers, but for a few or for a placeholder such as "unknown", and none
  // is so large that only an id would be.
  bool HoldsQuantities(std::size_t column, Decimal decimal) const;
  // Whether the cells that are no numbers are too many to be slips, and are one or two words.
  bool HoldsPlaceholders(std::size_t column, Decimal decimal) const;
  // Whether every cell is missing or zero.
  bool HoldsNothing(std::size_t column, Decimal decimal) const;
  // Returns the number of different cells, or 3 if there are more.
  std::size_t Distinct(std::size_t column) const { return columns_[column].distinct.size(); }
  // Sets the center and the scale to the mean and the standard deviation, but for outliers.
  void Standardize(std::size_t column, Decimal decimal, Column& out) const;

 private:
  // Statistics of a column's cells, when they are read with one decimal mark.
  struct Numbers {
    std::size_t count = 0;
    std::size_t exclusive = 0;  // Counts the cells that are not numbers with the other mark.
    bool fractions = false;
    double largest = 0;  // In magnitude.
    double mean = 0;
    double squares = 0;  // Sums the squared differences from the mean.
    Sample sample;

    void Add(double value);
  };
  struct Summary {
    std::size_t present = 0;
    std::size_t labels = 0;
    std::size_t ambiguous_commas = 0;
    std::size_t ambiguous_points = 0;
    Numbers point, comma;
    // Each of these stops at 3.
    std::vector<std::string> distinct;
    std::vector<std::string> distinct_texts;  // Of the cells that are no numbers.

    void Add(std::string_view cell);
    const Numbers& With(Decimal decimal) const {
      return decimal == Decimal::kComma ? comma : point;
    }
  };

  char delimiter_;
  std::vector<Summary> columns_;
};

}  // namespace cr::learn
