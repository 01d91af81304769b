#include "learn/text/text.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#include <absl/strings/ascii.h>
#include <fmt/core.h>
#include <utf8proc.h>

namespace cr::learn {
namespace {

constexpr std::size_t kQuotedBytesMax = 60;
constexpr std::size_t kListedMax = 50;
constexpr std::size_t kComposedBytesMax = 512;

// The length of the character that `text` starts with, or 0 if that is not valid UTF-8.
std::size_t DecodeUtf8(std::string_view text, utf8proc_int32_t& code) {
  const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                     static_cast<utf8proc_ssize_t>(text.size()), &code);
  return std::max<utf8proc_ssize_t>(size, 0);
}

// Applies utf8proc's options, with no allocation once warm. False if `text` is not valid UTF-8.
bool Map(std::string_view text, int flags, std::string& out) {
  const auto options = static_cast<utf8proc_option_t>(flags | UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  thread_local std::vector<utf8proc_int32_t> codes(1);
  while (true) {
    // Encoding in place needs space for a zero at the end.
    const auto capacity = static_cast<utf8proc_ssize_t>(codes.size() - 1);
    const auto count = utf8proc_decompose(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                          static_cast<utf8proc_ssize_t>(text.size()), codes.data(),
                                          capacity, options);
    if (count < 0) return false;
    if (count <= capacity) {
      const auto size = utf8proc_reencode(codes.data(), count, options);
      if (size >= 0) out.assign(reinterpret_cast<const char*>(codes.data()), size);
      return size >= 0;
    }
    codes.resize(count + 1);
  }
}

std::string Shortened(std::string_view text) {
  if (text.size() <= kQuotedBytesMax) return Printable(text);
  std::size_t size = kQuotedBytesMax;
  while (size > kQuotedBytesMax - 3 && (text[size] & 0xC0) == 0x80) --size;
  return Printable(text.substr(0, size)) + "...";
}

}  // namespace

std::string_view Trim(std::string_view text) {
  while (!text.empty() && (IsBlank(text.front()) || text.starts_with(kNoBreakSpace))) {
    text.remove_prefix(IsBlank(text.front()) ? 1 : kNoBreakSpace.size());
  }
  while (!text.empty() && (IsBlank(text.back()) || text.ends_with(kNoBreakSpace))) {
    text.remove_suffix(IsBlank(text.back()) ? 1 : kNoBreakSpace.size());
  }
  return text;
}

bool IsAscii(std::string_view text) {
  std::uint64_t bits = 0;
  for (std::uint64_t word = 0; text.size() >= sizeof word; text.remove_prefix(sizeof word)) {
    std::memcpy(&word, text.data(), sizeof word);
    bits |= word;
  }
  for (const char c : text) bits |= static_cast<unsigned char>(c);
  return (bits & 0x8080808080808080) == 0;
}

std::optional<std::string_view> Composed(std::string_view text, std::string& storage) {
  if (IsAscii(text)) return text;
  // Composing takes time quadratic in a run of accents, so long texts are only checked.
  if (text.size() <= kComposedBytesMax) {
    if (!Map(text, 0, storage)) return std::nullopt;
    return storage;
  }
  utf8proc_int32_t code = 0;
  for (std::size_t at = 0, size = 0; at < text.size(); at += size) {
    size = DecodeUtf8(text.substr(at), code);
    if (size == 0) return std::nullopt;
  }
  return text;
}

std::string FoldCase(std::string_view name) {
  std::string storage;
  const std::optional<std::string_view> text = Composed(name, storage);
  std::string folded = text ? std::string(*text) : Printable(name);
  if (!IsAscii(folded) && folded.size() <= kComposedBytesMax)
    Map(folded, UTF8PROC_CASEFOLD, folded);
  absl::AsciiStrToLower(&folded);
  return folded;
}

std::string Printable(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    utf8proc_int32_t code = 0;
    std::size_t size = DecodeUtf8(text, code);
    if (size == 0 || code < 0x20 || (code >= 0x7F && code < 0xA0)) {
      size = 1;
      const unsigned byte = static_cast<unsigned char>(text[0]);
      out += byte == '\n' ? "\\n" : byte == '\t' ? "\\t" : fmt::format("\\x{:02x}", byte);
    } else {
      out += text.substr(0, size);
    }
    text.remove_prefix(size);
  }
  return out;
}

std::string Quoted(std::string_view text) { return '"' + Shortened(text) + '"'; }

std::string Listed(std::span<const std::string> names) {
  std::string out;
  for (const std::string& name : names.first(std::min(names.size(), kListedMax))) {
    if (&name != names.data()) out += ", ";
    out += name.empty() || name.find(',') != std::string::npos ? Quoted(name) : Shortened(name);
  }
  if (names.size() > kListedMax) out += fmt::format(" and {} more", names.size() - kListedMax);
  return out;
}

}  // namespace cr::learn
