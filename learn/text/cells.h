#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

// The quoting rules of CSV and its kin. The delimiter ' ' stands for any run of spaces and tabs.
namespace cr::learn {

// The position of the newline that ends the first record, which lies past those in quoted cells;
// or npos if more text is needed to tell. A quotation mark that is not properly closed ends its
// record at its own line, so that it spoils one row only. `complete` says that no more will come.
std::size_t FindRecordEnd(std::string_view text, char delimiter, bool complete);

// Splits records, reusing its memory.
class Cells {
 public:
  // Returns false if a quotation mark is never closed, and leaves that cell as the last. The cells
  // are trimmed and unquoted, and last as long as `record` and until the next call.
  bool Split(std::string_view record, char delimiter);

  std::size_t size() const { return size_; }
  std::string_view operator[](std::size_t i) const { return cells_[i]; }
  const std::string_view* begin() const { return cells_.data(); }
  const std::string_view* end() const { return cells_.data() + size_; }
  // The number of cells up to the last that is not empty.
  std::size_t Used() const;

  // Beyond this many, the rest of a record is one cell, which bounds the memory for a line.
  static constexpr std::size_t kMax = std::size_t{1} << 20;

 private:
  void SplitPlain(std::string_view record, char delimiter);
  bool SplitQuoted(std::string_view record, char delimiter);
  std::string_view Unquote(std::string_view inner);

  std::vector<std::string_view> cells_;
  std::size_t size_ = 0;
  std::string unquoted_;
};

}  // namespace cr::learn
