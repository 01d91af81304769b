#include "learn/text/cells.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <bit>
#include <cstdint>

#include "learn/text/text.h"

namespace cr::learn {
namespace {

constexpr std::size_t kNone = std::string_view::npos;

bool Separates(char c, char delimiter) { return c == delimiter || (delimiter == ' ' && c == '\t'); }

std::size_t SkipPadding(std::string_view text, std::size_t at, char delimiter) {
  while (at < text.size() && IsBlank(text[at]) && (delimiter == ' ' || text[at] != delimiter)) ++at;
  return at;
}

// Where the unquoted cell at `at` ends: at a delimiter, a newline or the end of the text.
std::size_t PlainEnd(std::string_view text, std::size_t at, char delimiter) {
  while (at < text.size() && !Separates(text[at], delimiter) && text[at] != '\n') ++at;
  return at;
}

std::size_t FindClosingQuote(std::string_view text, std::size_t opening) {
  std::size_t at = text.find('"', opening + 1);
  while (at != kNone && at + 1 < text.size() && text[at + 1] == '"') at = text.find('"', at + 2);
  return at;
}

// Where the cell with this closing quotation mark ends; kNone if other text follows the mark.
std::size_t QuotedEnd(std::string_view text, std::size_t closing, char delimiter) {
  const std::size_t at = delimiter == ' ' ? closing + 1 : SkipPadding(text, closing + 1, delimiter);
  return at == text.size() || Separates(text[at], delimiter) || text[at] == '\n' ? at : kNone;
}

// A bit for each byte of a piece of text.
struct Marks {
  std::uint64_t delimiters = 0;
  std::uint64_t unusual = 0;  // Blanks, control characters, and what is not ASCII.
};
constexpr std::size_t kMarkedBytes = 64;

Marks Mark(std::string_view piece, char delimiter) {
  Marks marks;
  const auto add = [&](std::size_t at, std::uint64_t delimiters, std::uint64_t unusual) {
    marks.delimiters |= delimiters << at;
    marks.unusual |= unusual << at;
  };
  std::size_t at = 0;
#ifdef __SSE2__
  constexpr std::size_t kWidth = sizeof(__m128i);
  for (; at < piece.size() && piece.size() >= kWidth; at += kWidth) {
    const std::size_t first = std::min(at, piece.size() - kWidth);  // The last two may overlap.
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(&piece[first]));
    add(first, _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(delimiter))),
        _mm_movemask_epi8(_mm_cmplt_epi8(bytes, _mm_set1_epi8(' ' + 1))));
  }
#endif
  for (; at < piece.size(); ++at) {
    add(at, piece[at] == delimiter, static_cast<signed char>(piece[at]) <= ' ');
  }
  return marks;
}

}  // namespace

std::size_t FindRecordEnd(std::string_view text, char delimiter, bool complete) {
  const std::size_t line_end = text.find('\n');
  if (line_end == kNone || text.substr(0, line_end).find('"') == kNone) return line_end;
  for (std::size_t at = 0;; ++at) {
    at = SkipPadding(text, at, delimiter);
    std::size_t end = kNone;
    if (at < text.size() && text[at] == '"') {
      const std::size_t closing = FindClosingQuote(text, at);
      if (closing == kNone) return complete ? text.find('\n', at) : kNone;
      end = QuotedEnd(text, closing, delimiter);
      const std::size_t newline = end == kNone ? text.substr(0, closing).find('\n', at) : kNone;
      if (newline != kNone) return newline;
    }
    at = end != kNone ? end : PlainEnd(text, at, delimiter);
    if (at == text.size()) return kNone;
    if (text[at] == '\n') return at;
  }
}

bool Cells::Split(std::string_view record, char delimiter) {
  if (delimiter == ' ' || record.size() >= kMax || record.find('"') != kNone) {
    return SplitQuoted(record, delimiter);
  }
  SplitPlain(record, delimiter);
  return true;
}

void Cells::SplitPlain(std::string_view record, char delimiter) {
  // Cells are short and uneven, so a search for each would mispredict.
  std::size_t count = 0;
  std::size_t begin = 0;
  bool padded = false;
  for (std::size_t at = 0; at < record.size(); at += kMarkedBytes) {
    if (cells_.size() <= count + kMarkedBytes) cells_.resize(count + kMarkedBytes + 1);
    std::string_view* const cells = cells_.data();
    const Marks marks = Mark(record.substr(at, kMarkedBytes), delimiter);
    padded |= (marks.unusual & ~marks.delimiters) != 0;
    for (std::uint64_t ends = marks.delimiters; ends != 0; ends &= ends - 1) {
      const std::size_t end = at + std::countr_zero(ends);
      cells[count++] = {record.data() + begin, end - begin};
      begin = end + 1;
    }
  }
  if (cells_.empty()) cells_.resize(1);
  cells_[count++] = record.substr(begin);
  size_ = count;
  for (std::size_t i = 0; padded && i < count; ++i) cells_[i] = Trim(cells_[i]);
}

bool Cells::SplitQuoted(std::string_view record, char delimiter) {
  if (delimiter == ' ') record = Trim(record);
  cells_.clear();
  unquoted_.clear();
  unquoted_.reserve(record.size());  // Cells point into it, so it must not move.
  bool closed = true;
  for (std::size_t at = 0; at <= record.size(); ++at) {
    at = SkipPadding(record, at, delimiter);
    const bool quoted = at < record.size() && record[at] == '"';
    const std::size_t closing = quoted ? FindClosingQuote(record, at) : kNone;
    closed = !quoted || closing != kNone;
    if (!closed || cells_.size() == kMax) {
      cells_.push_back(record.substr(at));
      break;
    }
    std::size_t end = quoted ? QuotedEnd(record, closing, delimiter) : kNone;
    if (end != kNone) {
      cells_.push_back(Trim(Unquote(record.substr(at + 1, closing - at - 1))));
    } else {
      // This includes `"Hello" she said`, from a writer that does not quote.
      end = PlainEnd(record, at, delimiter);
      cells_.push_back(Trim(record.substr(at, end - at)));
    }
    at = end;
  }
  size_ = cells_.size();
  return closed;
}

std::string_view Cells::Unquote(std::string_view inner) {
  if (inner.find('"') == kNone) return inner;
  const std::size_t begin = unquoted_.size();
  for (std::size_t i = 0; i < inner.size(); i += inner[i] == '"' ? 2 : 1) unquoted_ += inner[i];
  return std::string_view(unquoted_).substr(begin);
}

std::size_t Cells::Used() const {
  std::size_t used = size_;
  while (used > 0 && cells_[used - 1].empty()) --used;
  return used;
}

}  // namespace cr::learn
