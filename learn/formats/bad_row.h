#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "learn/text/encoding.h"
#include "learn/text/text.h"

namespace cr::learn {

// Thrown by a parser, for the reader to add the file and the line.
struct BadRow {
  enum class Kind {
    kMalformed,
    kNumberedClass,
    kNamedClass,
    kSeveralLabels,
    kUnknownEncoding,  // The text is not UTF-8, and nothing states the input's encoding.
  };

  std::string column;  // "7" or "3 (price)".
  std::string text;    // Quoted.
  std::string problem;
  Kind kind = Kind::kMalformed;
  std::string label;     // For the two kinds of class: the class, as UTF-8.
  std::size_t rows = 1;  // A stray quotation mark spoils several.
};

// Describes a cell or word that Encoding::ToText refused.
inline BadRow InvalidText(const Encoding& encoding, std::string_view text, std::string column) {
  return {std::move(column), Quoted(text), encoding.InvalidTextProblem(),
          encoding.stated() ? BadRow::Kind::kMalformed : BadRow::Kind::kUnknownEncoding};
}

}  // namespace cr::learn
