#include "learn/reading/roles.h"

#include <algorithm>

#include <chainring/error.h>
#include <fmt/core.h>

#include "learn/reading/sniff.h"

namespace cr::learn {
namespace {

// kCount for I1 to I13, and kToken for C1 to C26.
std::optional<Role> CriteoRole(const std::string& name) {
  const std::string folded = FoldCase(name);
  for (std::size_t i = 1; i <= kCriteoFeatures - kCriteoCounts && folded.size() <= 3; ++i) {
    if (folded == "c" + std::to_string(i)) return Role::kToken;
    if (i <= kCriteoCounts && folded == "i" + std::to_string(i)) return Role::kCount;
  }
  return std::nullopt;
}

// As in id, user_id, "Zip code" and userId, but not paid.
bool IsNameOfId(const std::string& name) {
  const std::string folded = FoldCase(name);
  const std::string last_word = folded.substr(folded.find_last_of("_ .-") + 1);
  return last_word == "id" || last_word == "code" || last_word == "zip" || name.ends_with("Id");
}

}  // namespace

void InferRoles(const InputOptions& options, const Profile& profile, TableLayout& layout) {
  const auto has_role = [](const Column& column) { return CriteoRole(column.name).has_value(); };
  const bool criteo =
      std::count_if(layout.columns.begin(), layout.columns.end(), has_role) == kCriteoFeatures;
  for (std::size_t i = 0; i < layout.columns.size(); ++i) {
    Column& column = layout.columns[i];
    if (column.role == Role::kLabel) continue;
    const std::optional<Role> in_criteo = criteo ? CriteoRole(column.name) : std::nullopt;
    if (const std::optional<Role> demanded = DemandedRole(options, column.name)) {
      column.role = *demanded;
    } else if (IsNameless(column.name) || (criteo && FoldCase(column.name) == "id")) {
      column.role = Role::kIgnored;
    } else if (in_criteo != Role::kToken && profile.HoldsFractions(i, layout.decimal)) {
      const bool words = !in_criteo && profile.HoldsPlaceholders(i, layout.decimal);
      column.role = words ? Role::kWhole : Role::kNumeric;
    } else if (in_criteo || IsNameOfId(column.name)) {
      column.role = in_criteo.value_or(Role::kCategory);
    } else if (profile.HoldsNothing(i, layout.decimal)) {
      column.role = Role::kOpen;
    } else {
      column.role = profile.HoldsQuantities(i, layout.decimal) ? Role::kWhole : Role::kCategory;
    }
  }
}

std::size_t GuessLabel(const InputOptions& options, const Profile& profile,
                       const TableLayout& layout, const std::string& file) {
  // A sorted file may show only one class at first.
  const auto likelihood = [&](std::size_t i) -> std::size_t {
    const bool classes = options.loss.value_or(Loss::kLogistic) == Loss::kLogistic &&
                         !DemandedRole(options, layout.columns[i].name) &&
                         !profile.HoldsFractions(i, layout.decimal);
    return classes && profile.Distinct(i) <= 2 ? profile.Distinct(i) : 0;
  };
  std::size_t last = layout.columns.size() - 1;
  while (last > 1 && profile.Distinct(last) == 0) --last;
  if (likelihood(0) != likelihood(last)) return likelihood(0) > likelihood(last) ? 0 : last;
  throw chainring::InvalidArgument(fmt::format(
      "{} has no header, and its rows do not show which column is the label; name it, as in "
      "--label column1 or --label column{}",
      file, last + 1));
}

}  // namespace cr::learn
