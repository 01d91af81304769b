#include "learn/formats/other_header.h"

#include <algorithm>
#include <set>

#include "learn/text/cells.h"
#include "learn/text/numbers.h"
#include "learn/text/text.h"

namespace cr::learn {
namespace {

// One of the first two cells must be a known name, so that the other may be a new column.
constexpr int kCellsLookedAt = 2;

// `name` is not empty. The case of ASCII letters makes no difference.
std::size_t Outline(std::string_view name) {
  const auto letter = [](char c) {
    return static_cast<std::size_t>(static_cast<unsigned char>(c) | 0x20);
  };
  return (letter(name.front()) * 131 + letter(name.back()) * 17 + name.size()) % 1024;
}

// A quoted name may hold the delimiter. What comes before that serves as well as all of it.
std::string_view FirstPiece(std::string_view& text, char delimiter) {
  const auto pads = [](char c) { return c == ' ' || c == '"' || c == '#'; };
  while (!text.empty() && pads(text.front())) text.remove_prefix(1);
  std::size_t end = 0;
  while (end < text.size() && text[end] != delimiter) ++end;
  std::string_view piece = text.substr(0, end);
  text.remove_prefix(std::min(end + 1, text.size()));
  while (!piece.empty() && pads(piece.back())) piece.remove_suffix(1);
  return piece;
}

}  // namespace

OtherHeader::OtherHeader(const std::vector<std::string>& header, char delimiter, Encoding encoding)
    : delimiter_(delimiter), encoding_(std::move(encoding)) {
  for (std::size_t i = 0; i < header.size(); ++i) {
    if (header[i].empty()) continue;
    places_.emplace(Folded(header[i]), i);
    std::string_view name = header[i];
    if (name = FirstPiece(name, delimiter); !name.empty()) outlines_.set(Outline(name));
  }
}

std::string OtherHeader::Folded(std::string_view cell) const {
  std::string storage;
  return FoldCase(encoding_.ToText(cell, storage).value_or(cell));
}

bool OtherHeader::MayStartWithName(std::string_view record) const {
  for (int i = 0; i < kCellsLookedAt; ++i) {
    const std::string_view piece = FirstPiece(record, delimiter_);
    if (!piece.empty() && outlines_[Outline(piece)]) return true;
  }
  return false;
}

std::optional<OtherHeader::Places> OtherHeader::Match(std::string_view record) const {
  if (places_.size() < 2 || !MayStartWithName(record)) return std::nullopt;
  Cells cells;
  cells.Split(record.substr(record.starts_with("# ") ? 2 : 0), delimiter_);
  Places places;
  std::set<std::size_t> distinct;
  for (const std::string_view cell : cells) {
    const auto found = places_.find(Folded(cell));
    if (found == places_.end() && ParseNumber(cell)) return std::nullopt;
    if (found != places_.end() && !distinct.insert(found->second).second) return std::nullopt;
    places.push_back(found != places_.end() ? std::optional(found->second) : std::nullopt);
  }
  // A header that lacks a few names counts, to be refused rather than taken for a row.
  if (3 * distinct.size() <= 2 * places_.size()) return std::nullopt;
  return places;
}

}  // namespace cr::learn
