#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <chainring/error.h>
#include <fmt/core.h>

#include "core/base/counts.h"
#include "core/base/status.h"

// Builds the errors of snapshots and exports, and the words in them. learn/text/text.h has
// functions of the same names that also escape invalid UTF-8, by a library that the SDK does not
// link.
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

// Returns, for example, "no tables" or "2 tables (a, b)".
std::string DescribeTables(std::span<const std::string> names);

}  // namespace cr::backup
