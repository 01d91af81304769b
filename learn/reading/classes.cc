#include "learn/reading/classes.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include <fmt/core.h>

#include "learn/reading/profile.h"
#include "learn/reading/sniff.h"

namespace cr::learn {
namespace {

class ClassTally {
 public:
  void Add(Block& block) {
    block.Parse();
    const auto positives =
        static_cast<std::size_t>(std::ranges::count(block.rows.rows, true, &Rows::Row::positive));
    Count("1", positives);
    if (block.zero_line != 0) Count("0", block.rows.size() - positives);
    if (block.minus_one_line != 0) Count("-1", block.rows.size() - positives);
    for (const Block::Fault& fault : block.faults) {
      if (!fault.bad.label.empty()) Count(fault.bad.label, 1);
    }
  }

  std::size_t size() const { return classes_.size(); }
  bool usual() const {
    return std::ranges::all_of(classes_, [](const auto& each) { return IsUsual(each.first); });
  }

  // Returns the negative and the positive class, or nothing if the labels are no such pair.
  std::vector<std::string> Pair() const {
    if (size() == 1 && classes_.contains("2")) return {"1", "2"};
    if (size() < 2) return {};
    std::vector<Class> all;
    all.reserve(size());
    for (const auto& [name, each] : classes_) all.push_back(each);
    std::sort(all.begin(), all.end(), [](const Class& a, const Class& b) {
      return std::tie(b.rows, a.text) < std::tie(a.rows, b.text);
    });
    // A few stray labels are bad rows, and leave the two classes standing.
    if (size() > 2 && 50 * (rows_ - all[0].rows - all[1].rows) > all[1].rows) return {};
    std::string first = all[0].text;
    std::string second = all[1].text;
    const std::optional<double> a = ParseNumber(first);
    const std::optional<double> b = ParseNumber(second);
    if (IsUsual(first) && IsUsual(second)) return {};
    if ((a && *a != std::floor(*a)) || (b && *b != std::floor(*b))) return {};
    // Among numbers, a rare word is a bad row too.
    if (a && !b && (all[1].rows < 2 || 20 * all[1].rows < rows_)) return {};
    const bool ordered =
        a && b ? *a < *b : second == "1" || (first != "1" && ClassName(first) < ClassName(second));
    if (!ordered) std::swap(first, second);
    return {first, second};
  }

 private:
  struct Class {
    std::string text;  // As it was first written.
    std::size_t rows = 0;
  };

  static bool IsUsual(const std::string& name) { return IsBinary(ParseLabel(name)); }

  void Count(const std::string& text, std::size_t rows) {
    if (rows == 0) return;
    classes_.try_emplace(ClassName(text), Class{text}).first->second.rows += rows;
    rows_ += rows;
  }

  std::map<std::string, Class> classes_;
  std::size_t rows_ = 0;
};

}  // namespace

void FindClasses(Reader& reader, const std::vector<Input>& inputs, const ReadOptions& options) {
  Block block;
  if (options.schema || !reader.Peek(kSniffLines, block)) return;
  Schema schema = *reader.schema();
  if (schema.loss != Loss::kLogistic || !schema.classes.empty()) return;
  ClassTally tally;
  tally.Add(block);
  if (tally.size() >= 2 && tally.usual()) return;
  tally = {};
  reader.Peek(kProfileRows, block);
  tally.Add(block);
  if (tally.size() == 1 && !HasPipe(inputs)) {
    Reader ahead(inputs, {.input = options.input, .schema = schema, .stop = options.stop});
    tally = {};
    while (tally.size() < 2 && ahead.Next(kProfileRows, LineReader::Wait::kForAll, block))
      tally.Add(block);
  }
  schema.classes = tally.Pair();
  if (schema.classes.empty()) return;
  DescribeClasses(schema, options.notice);
  reader.Adopt(schema);
}

void DescribeClasses(const Schema& schema, const NoticeCallback& notice) {
  if (schema.classes.empty() || !notice) return;
  notice(fmt::format("classes: probabilities are of {}, and not of {}", Quoted(schema.classes[1]),
                     Quoted(schema.classes[0])));
}

}  // namespace cr::learn
