#include "learn/formats/crosses.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include <fmt/core.h>

#include "learn/formats/bad_row.h"
#include "learn/formats/feature_hash.h"

namespace cr::learn {
namespace {

constexpr std::size_t kProductsMax = 1 << 16;

}  // namespace

// Picks a feature for each term of one cross, in every way.
class Crosses::Expansion {
 public:
  Expansion(Rows& rows, std::span<const std::uint64_t> groups, std::span<const Term> terms)
      : rows_(rows), groups_(groups), terms_(terms), begin_(rows.Ended()) {}

  // A product's key does not depend on the order of its features, nor so on that of the columns.
  void Pick(std::uint64_t key_sum, float product) {
    const std::size_t depth = picked_.size();
    if (depth == terms_.size()) return Add(std::min(Mix(key_sum), kBiasKey - 1), product);
    const Term& term = terms_[depth];
    const bool repeats = depth > 0 && term == terms_[depth - 1];
    for (std::size_t i = repeats ? picked_.back() + 1 : 0; i < groups_.size(); ++i) {
      const auto same_group = [&](std::size_t other) { return groups_[other] == groups_[i]; };
      if (term ? groups_[i] != *term : std::ranges::any_of(picked_, same_group)) continue;
      picked_.push_back(i);
      Pick(key_sum + Mix(rows_.keys[begin_ + i] + 1), product * rows_.values[begin_ + i]);
      picked_.pop_back();
    }
  }

 private:
  void Add(std::uint64_t key, float value) {
    if (!std::isfinite(value)) throw BadRow{"1", "the row", "has a cross that overflows"};
    if (rows_.keys.size() - begin_ - groups_.size() == kProductsMax) {
      throw BadRow{"1", "the row", fmt::format("has more than {} crosses", kProductsMax)};
    }
    rows_.Add(key, value);
  }

  Rows& rows_;
  const std::span<const std::uint64_t> groups_;
  const std::span<const Term> terms_;
  const std::size_t begin_;
  std::vector<std::size_t> picked_;
};

Crosses::Crosses(const Schema& schema) {
  for (const std::string& cross : schema.crosses) {
    std::vector<Term> terms;
    for (const std::string& name : CrossedNames(cross)) {
      terms.push_back(name == "*" ? Term()
                                  : GroupNamed(HasColumns(schema.format) ? FoldCase(name) : name));
    }
    std::sort(terms.begin(), terms.end(), std::greater());
    if (std::ranges::find(crosses_, terms) == crosses_.end()) crosses_.push_back(std::move(terms));
  }
}

std::uint64_t Crosses::GroupNamed(std::string_view name) { return NameSeed(name); }

void Crosses::AddTo(Rows& rows, std::span<const std::uint64_t> groups) const {
  for (const std::vector<Term>& terms : crosses_) Expansion(rows, groups, terms).Pick(0, 1);
}

}  // namespace cr::learn
