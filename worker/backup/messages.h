#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <chainring/error.h>
#include <fmt/core.h>

#include "core/base/status.h"

// Builds the errors of this folder, and the words in them.
namespace cr::backup {

// The caller throws these. BadInput promises that the call has changed nothing.
template <typename... Args>
chainring::InvalidArgument BadInput(fmt::format_string<Args...> format, Args&&... args) {
  return chainring::InvalidArgument(fmt::format(format, std::forward<Args>(args)...));
}
template <typename... Args>
chainring::Error Failure(fmt::format_string<Args...> format, Args&&... args) {
  return chainring::Error(fmt::format(format, std::forward<Args>(args)...));
}

// For the outcome of a check of input.
inline void RequireValid(const Status& status) {
  if (!status.ok()) throw BadInput("{}", MessageOf(status));
}

// Escapes ASCII's control characters, so that a name from a file cannot break a message's one line.
std::string Printable(std::string_view text);
// The same in quotation marks, cut short if the text is long.
std::string Quoted(std::string_view text);
// "a, b, c", ending in "and 12 more" if there are very many.
std::string Listed(std::span<const std::string> names);

// "1,234,567".
std::string Grouped(std::uint64_t number);
// "1 row", "2,000 rows".
std::string Counted(std::uint64_t number, std::string_view noun);
// "no tables", "2 tables (a, b)".
std::string DescribeTables(std::span<const std::string> names);

}  // namespace cr::backup
