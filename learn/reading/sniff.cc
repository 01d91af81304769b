#include "learn/reading/sniff.h"

#include <algorithm>
#include <map>
#include <span>
#include <tuple>

#include "learn/text/cells.h"
#include "learn/text/numbers.h"
#include "learn/text/text.h"

namespace cr::learn {
namespace {

constexpr std::size_t kNone = std::string_view::npos;
constexpr std::string_view kDelimiters = "\t,;| ";
constexpr std::size_t kTitleRecordsMax = 50;

// The lines as records under one delimiter, just as LineReader would cut them.
class Grid {
 public:
  Grid(const Records& lines, char delimiter) : delimiter_(delimiter) {
    std::size_t end = 0;
    for (const Records::Place& place : lines.places) {
      if (place.begin < end) continue;
      const std::string_view rest = std::string_view(lines.text).substr(place.begin);
      const std::string_view record = rest.substr(0, FindRecordEnd(rest, delimiter, true));
      end = place.begin + record.size();
      cells_.Split(record, delimiter);
      shapes_.push_back({record, cells_.size(), cells_.Used()});
    }
  }

  struct Shape {
    std::string_view record;
    std::size_t cells, used;
  };
  std::span<const Shape> shapes() const { return shapes_; }

  // Valid until the next call.
  const Cells& Split(std::size_t i) {
    cells_.Split(shapes_[i].record, delimiter_);
    return cells_;
  }

  // The same without the "#" that NumPy puts before a header.
  const Cells& SplitAsHeader(std::size_t i) {
    const std::string_view record = shapes_[i].record;
    const bool marked = record.size() > 1 && record[0] == '#' &&
                        (delimiter_ == ' ' || !Trim(record.substr(1, 1)).starts_with(delimiter_)) &&
                        (delimiter_ != '\t' || record[1] != '\t');
    cells_.Split(record.substr(marked ? 1 : 0), delimiter_);
    return cells_;
  }

  Header HeaderAt(std::size_t i) {
    const Cells& cells = SplitAsHeader(i);
    return {delimiter_, i + 1, std::vector<std::string>(cells.begin(), cells.end())};
  }

  // The number of cells that most records have, and how many have it.
  std::pair<std::size_t, std::size_t> UsualSize() const {
    std::map<std::size_t, std::size_t> counts;
    std::pair<std::size_t, std::size_t> usual;
    for (const Shape& shape : shapes_) {
      if (shape.used > 0 && ++counts[shape.cells] >= usual.second) {
        usual = {shape.cells, counts[shape.cells]};
      }
    }
    return usual;
  }

  // Whether at least half of the records below `i` fit under a header of this size.
  bool RestFits(std::size_t i, std::size_t cells, std::size_t used) const {
    std::size_t fitting = 0;
    std::size_t all = 0;
    for (const Shape& shape : shapes().subspan(i + 1)) {
      all += shape.used > 0;
      fitting += shape.used > 0 && shape.cells >= used && shape.used <= cells;
    }
    return 2 * fitting >= all;
  }

 private:
  char delimiter_;
  Cells cells_;
  std::vector<Shape> shapes_;
};

bool IsComment(std::string_view line) { return Trim(line).starts_with('#'); }
bool IsNumber(std::string_view cell) { return ParseCell(cell, Decimal::kUnknown).has_value(); }

struct Candidate {
  bool fits = false;
  std::size_t known = 0;
  std::size_t used = 0;
  bool has_number = false;
};

Candidate Judge(Grid& grid, std::size_t i, const KnownNames& known) {
  const Cells& cells = grid.SplitAsHeader(i);
  Candidate candidate{.used = cells.Used()};
  std::string storage;
  for (const std::string_view cell : cells) {
    if (cell.empty()) continue;
    const std::string name = FoldCase(known.encoding.ToText(cell, storage).value_or(cell));
    candidate.known += known.labels.contains(name) || known.features.contains(name);
    candidate.has_number = candidate.has_number || IsNumber(cell);
  }
  candidate.fits = candidate.known > 0 && grid.RestFits(i, cells.size(), candidate.used);
  return candidate;
}

// `strict` leaves out what could also be a line of a sparse format.
std::optional<Header> SearchHeader(const Records& lines, const KnownNames& known, bool strict) {
  std::optional<Header> best;
  std::tuple<bool, std::size_t, bool> best_rank;
  for (const char delimiter : kDelimiters) {
    if (strict && delimiter == ' ') continue;
    Grid grid(lines, delimiter);
    std::size_t widest_above = 0;
    for (std::size_t i = 0; i < std::min(grid.shapes().size(), kTitleRecordsMax); ++i) {
      const Candidate candidate = Judge(grid, i, known);
      // A row of data may hold "click" or "y" too, but then it has a header above it.
      const bool is_data = candidate.has_number && widest_above >= candidate.used;
      widest_above = std::max(widest_above, candidate.used);
      if (candidate.known == 0 || is_data || (!candidate.fits && i > 0)) continue;
      if (candidate.used < 2 && known.features.size() != 1) continue;
      std::string_view record = grid.shapes()[i].record;
      const std::string_view first = TakeWord(record);
      if (strict && (first.find_first_of("#|'") == 0 || IsNumber(first))) continue;
      const std::tuple rank(candidate.fits, candidate.known, candidate.used > 1);
      if (!best || rank > best_rank) {
        best = grid.HeaderAt(i);
        best_rank = rank;
      }
    }
  }
  return best;
}

// The sparse format that a line looks like, else kCsv; kAuto if it would suit any.
Format SparseFormat(std::string_view line) {
  line = line.substr(0, line.find('#'));
  const std::size_t bar = line.find('|');
  std::string_view rest = line.substr(0, bar);
  std::string_view word = TakeWord(rest);
  const bool label = ParseLabel(word) != Label::kText;
  const bool plain = word.find_first_of(",;\"") == kNone;
  if (bar != kNone) {
    const bool spaced = line.find_first_of(" \t", bar) != kNone || (label && !rest.empty());
    const bool tag = plain && (rest.empty() || word.starts_with('\''));
    return (label || tag) && (spaced || bar == 0) ? Format::kVw : Format::kCsv;
  }
  if (word.find(':') == kNone) word = TakeWord(rest);
  if (word.starts_with("qid:")) word = TakeWord(rest);
  if (word.empty()) return label && plain ? Format::kAuto : Format::kCsv;
  const std::size_t colon = word.find(':');
  const bool indexed = colon != kNone && ParseNumber(word.substr(0, colon));
  if (colon == kNone || !((label && (plain || indexed)) || (plain && indexed))) return Format::kCsv;
  return word.find(':', colon + 1) != kNone ? Format::kLibffm : Format::kLibsvm;
}

Format VoteForSparseFormat(const Records& lines) {
  std::map<Format, std::size_t> votes;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (!IsComment(lines[i])) ++votes[SparseFormat(lines[i])];
  }
  Format best = Format::kLibsvm;
  for (const Format format : {Format::kLibffm, Format::kVw}) {
    if (votes[format] > votes[best]) best = format;
  }
  const std::size_t sparse = votes[Format::kLibsvm] + votes[Format::kLibffm] + votes[Format::kVw];
  if (sparse > 0 && sparse + votes[Format::kAuto] >= votes[Format::kCsv]) return best;
  return votes[Format::kCsv] == 0 || votes[Format::kAuto] > votes[Format::kCsv] ? Format::kAuto
                                                                                : Format::kCsv;
}

struct CriteoShape {
  char delimiter = '\t';
  std::size_t labelled = 0;
  std::size_t unlabelled = 0;
  std::size_t rows = 0;
  bool below_header = false;
};

CriteoShape MeasureCriteo(const Records& lines, char delimiter) {
  CriteoShape shape{.delimiter = delimiter};
  Grid grid(lines, delimiter);
  for (std::size_t i = 0; i < grid.shapes().size(); ++i) {
    const Cells& cells = grid.Split(i);
    if (cells.Used() == 0) continue;
    ++shape.rows;
    if (cells.size() < kCriteoFeatures || cells.Used() > kCriteoFeatures + 1) continue;
    const auto is_word = [](std::string_view cell) { return !IsMissing(cell) && !IsNumber(cell); };
    const auto is_fraction = [](std::string_view cell) {
      return cell.find('.') != kNone && IsNumber(cell);
    };
    const auto words = std::count_if(cells.begin() + 1, cells.begin() + kCriteoCounts, is_word);
    if (words > 6 && shape.labelled + shape.unlabelled == 0) shape.below_header = true;
    const auto* const ids = cells.begin() + kCriteoCounts + 1;
    if (words > 6 || std::any_of(ids, cells.end(), is_fraction)) continue;
    ++(cells.size() > kCriteoFeatures ? shape.labelled : shape.unlabelled);
  }
  return shape;
}

CriteoShape BestCriteoShape(const Records& lines) {
  CriteoShape best = MeasureCriteo(lines, '\t');
  for (const char delimiter : {',', ';'}) {
    const CriteoShape shape = MeasureCriteo(lines, delimiter);
    if (shape.labelled + shape.unlabelled > best.labelled + best.unlabelled) best = shape;
  }
  return best;
}

}  // namespace

Format SniffFormat(const Records& lines, const KnownNames& known) {
  std::size_t objects = 0;
  std::size_t others = 0;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const std::string_view line = Trim(lines[i]);
    const bool object = line.starts_with('{') && Trim(line.substr(1)).find_first_of("\"}") == 0;
    if (!IsComment(line) && !line.starts_with("//")) ++(object ? objects : others);
  }
  if (objects > 0 && objects >= others) return Format::kJsonl;
  const Format sparse = VoteForSparseFormat(lines);
  if (sparse == Format::kAuto) return FindHeader(lines, known) ? Format::kCsv : Format::kAuto;
  if (SearchHeader(lines, known, /*strict=*/true)) return Format::kCsv;
  if (sparse != Format::kCsv) return sparse;
  const CriteoShape shape = BestCriteoShape(lines);
  const std::size_t fitting = shape.labelled + shape.unlabelled;
  // A third is enough: where an editor has cut the tabs off line ends, half the rows are short.
  const bool criteo = fitting > 0 && 3 * fitting >= shape.rows && !shape.below_header;
  return criteo && !FindHeader(lines, known) ? Format::kCriteo : Format::kCsv;
}

std::optional<Header> FindHeader(const Records& lines, const KnownNames& known) {
  return SearchHeader(lines, known, /*strict=*/false);
}

std::optional<Header> GuessHeader(const Records& lines) {
  std::optional<Header> best;
  std::size_t best_count = 0;
  // Semicolons come before commas, which between semicolons are decimal marks.
  for (const char delimiter : std::string_view("\t;,| ")) {
    Grid grid(lines, delimiter);
    const auto [size, count] = grid.UsualSize();
    if (size < 2 || count <= best_count || 2 * count <= grid.shapes().size()) continue;
    if (delimiter == ' ' && best) continue;
    std::optional<std::size_t> widest;
    for (std::size_t i = 0; i < grid.shapes().size(); ++i) {
      const Grid::Shape& shape = grid.shapes()[i];
      if (shape.cells != size || IsComment(shape.record)) continue;
      if (!widest || shape.used > grid.shapes()[*widest].used) widest = i;
    }
    if (!widest) continue;
    best = grid.HeaderAt(*widest);
    best_count = count;
  }
  return best;
}

bool LooksLikeData(const Header& guess, const Records& lines) {
  if (std::any_of(guess.cells.begin(), guess.cells.end(), IsNumber)) return true;
  Grid grid(lines, guess.delimiter);
  std::vector<bool> recurs(guess.cells.size());
  for (std::size_t i = guess.records; i < grid.shapes().size(); ++i) {
    const Cells& cells = grid.Split(i);
    if (std::equal(cells.begin(), cells.end(), guess.cells.begin(), guess.cells.end())) continue;
    for (std::size_t cell = 0; cell < std::min(cells.size(), recurs.size()); ++cell) {
      if (!cells[cell].empty() && cells[cell] == guess.cells[cell]) recurs[cell] = true;
    }
  }
  return 2 * std::count(recurs.begin(), recurs.end(), true) >= std::ssize(recurs);
}

std::size_t CountTitles(const Header& guess, const Records& lines) {
  Grid grid(lines, guess.delimiter);
  std::size_t titles = 0;
  for (; titles + 1 < guess.records; ++titles) {
    const Cells& cells = grid.Split(titles);
    if (2 * cells.Used() > guess.cells.size() || IsNumber(cells[0])) break;
  }
  return titles;
}

Header CriteoHeader(const Records& lines) {
  const CriteoShape shape = BestCriteoShape(lines);
  Header header{.delimiter = shape.delimiter};
  // In doubt the rows have labels: short ones are then refused, and not read one column out.
  if (4 * shape.labelled >= shape.unlabelled) header.cells.emplace_back("label");
  for (std::size_t i = 0; i < kCriteoFeatures; ++i) {
    header.cells.push_back(i < kCriteoCounts ? "I" + std::to_string(i + 1)
                                             : "C" + std::to_string(i + 1 - kCriteoCounts));
  }
  return header;
}

}  // namespace cr::learn
