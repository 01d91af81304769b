#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

// Text from users, which may hold anything.
namespace cr::learn {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
inline constexpr std::string_view kNoBreakSpace = "\xC2\xA0";

inline bool IsBlank(char c) { return c == ' ' || c == '\t'; }
inline bool IsDigit(char c) { return c >= '0' && c <= '9'; }

// Removes and returns the first word. Empty when only spaces and tabs are left.
inline std::string_view TakeWord(std::string_view& text) {
  std::size_t begin = 0;
  while (begin < text.size() && IsBlank(text[begin])) ++begin;
  std::size_t end = begin;
  while (end < text.size() && !IsBlank(text[end])) ++end;
  const std::string_view word(text.data() + begin, end - begin);
  text.remove_prefix(end);
  return word;
}

// Without spaces, tabs and no-break spaces at either end.
std::string_view Trim(std::string_view text);

bool IsAscii(std::string_view text);

// Returns the text with composed accents (NFC), or nothing if it is not valid UTF-8. The result may
// lie in `storage`, and so may `text`.
std::optional<std::string_view> Composed(std::string_view text, std::string& storage);

// Returns a form in which names compare equal in any letter case, in any script. Invalid bytes are
// escaped as Printable does.
std::string FoldCase(std::string_view name);

// For messages: valid UTF-8 on one line, with control characters and stray bytes escaped.
std::string Printable(std::string_view text);
// The same in quotation marks, cut short if it is long.
std::string Quoted(std::string_view text);
// "a, b, c", printable, and ending in "and 12 more" if there are very many.
std::string Listed(std::span<const std::string> names);

}  // namespace cr::learn
