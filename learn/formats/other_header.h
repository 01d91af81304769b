#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "learn/text/encoding.h"

namespace cr::learn {

// Finds, among the rows under a header, another header with much the same names. Immutable.
class OtherHeader {
 public:
  // For each cell of the other header, the place of its name in the first, if it has one.
  using Places = std::vector<std::optional<std::size_t>>;

  OtherHeader(const std::vector<std::string>& header, char delimiter, Encoding encoding);

  // Returns nothing for a row of data, and takes only a few nanoseconds for most.
  std::optional<Places> Match(std::string_view record) const;

 private:
  bool MayStartWithName(std::string_view record) const;
  std::string Folded(std::string_view cell) const;

  char delimiter_;
  Encoding encoding_;
  std::map<std::string, std::size_t> places_;  // By case-folded name.
  std::bitset<1024> outlines_;                 // Holds a hash of each name's length and ends.
};

}  // namespace cr::learn
