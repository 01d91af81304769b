#pragma once

#include <cstddef>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "learn/text/lines.h"
#include "learn/text/options.h"

// Telling from the first lines of a file what it is. Most lines decide, so that one bad row is
// reported as that and does not change how the others are read.
namespace cr::learn {

inline constexpr std::size_t kSniffLines = 100;
inline constexpr std::size_t kCriteoCounts = 13;
inline constexpr std::size_t kCriteoFeatures = 39;

// The column names that identify a header. The names are case-folded.
struct KnownNames {
  std::set<std::string> labels;
  std::set<std::string> features;
  Encoding encoding;  // A header's cells are read in this encoding before they are compared.
};

struct Header {
  char delimiter = ',';
  std::size_t records = 0;  // Up to and with the header; 0 if the names are only implied.
  std::vector<std::string> cells;
  bool numbered = false;  // The file has no header, so its columns are called column1 and so on.
};

// kAuto if nothing tells, as when the lines hold only labels.
Format SniffFormat(const Records& lines, const KnownNames& known);

// The record, perhaps below a title, that has the most known names and as many cells as those
// below.
std::optional<Header> FindHeader(const Records& lines, const KnownNames& known);
// For messages: the first record with the usual number of cells, if the lines are a table at all.
std::optional<Header> GuessHeader(const Records& lines);
// Whether a guessed header is a row of data: it has a number, or most of its cells recur below.
bool LooksLikeData(const Header& guess, const Records& lines);
// Returns how many records above such a row are titles: text that fills half the cells at most.
std::size_t CountTitles(const Header& guess, const Records& lines);
// Criteo's column names, with a label if the rows have a cell for one.
Header CriteoHeader(const Records& lines);

}  // namespace cr::learn
