#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/types.h"
#include "learn/text/cells.h"
#include "learn/text/numbers.h"

namespace cr::cli {

// Reads the lines "KEY V1 .. Vdim" of one input, as people and spreadsheets write them. The first
// row settles the separator, and what lies above it is a title or a header. Bad input is thrown as
// chainring::InvalidArgument, which names the place.
//
// Cells and numbers are read by learn/text. The trainer's guesser of forms is not used: it finds a
// header by its label column and otherwise takes a vote of 100 lines, whereas these rows usually
// have no header, and `push` must act on each line of a pipe as the line arrives.
class RowParser {
 public:
  struct Options {
    std::uint32_t dim = 0;  // Zero: as the first row has it.
    std::uint64_t dense_size = 0;
    bool deletions = false;
    // Is told of lines that were taken for a title, since they may have been meant as rows.
    std::function<void(const std::string&)> note;
  };
  enum class Line { kNothing, kRow, kDeleted };

  RowParser(std::string name, Options options)
      : name_(std::move(name)), options_(std::move(options)), dim_(options_.dim) {}

  Line Parse(std::string_view line, std::uint64_t number);
  // Throws if the input had text but no rows.
  void Finish() const;

  std::uint32_t dim() const { return dim_; }
  // Of the last line.
  Key key() const { return key_; }
  std::span<const float> values() const { return values_; }

 private:
  struct Place {
    std::string_view text;
    std::uint64_t number;
  };

  // Into `cells_`, without empty ones at the end.
  void Split(std::string_view line, char delimiter);
  // Whether the line, which is split, is the first row. If not, it is kept.
  bool Begins(const Place& place);
  void ReadHeader(const Place& first_row);
  Line ReadRow(const Place& place);
  float ReadValue(const Place& place, std::size_t column);
  // A column counts from 1; 0 is none.
  std::string At(const Place& place, std::size_t column, std::string_view fault) const;

  const std::string name_;
  const Options options_;
  std::uint32_t dim_;

  bool begun_ = false;
  std::size_t lines_above_ = 0;
  std::string header_;  // The last of them.
  std::uint64_t header_number_ = 0;
  bool header_names_key_ = false;
  std::string first_fault_;  // What is wrong with the first of them, if they are all there is.
  std::string bad_row_;      // Likewise for one that looks more like a bad row than a title.

  char delimiter_ = ' ';
  bool tabs_ = false;
  std::size_t first_column_ = 0;  // Those before it have no name, and hold row numbers or nothing.
  std::size_t key_column_ = 0;
  learn::Decimal decimal_ = learn::Decimal::kUnknown;

  learn::Cells splitter_;
  std::vector<std::string_view> cells_;
  Key key_ = 0;
  std::vector<float> values_;
};

}  // namespace cr::cli
