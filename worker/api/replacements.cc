#include "worker/api/replacements.h"

#include "worker/api/sdk_state.h"

namespace chainring::internal {

void Replacements::Add(cr::TableId replaced, cr::TableId heir, const cr::TableSpec& spec) {
  const std::scoped_lock lock(mutex_);
  heirs_.emplace(replaced, Heir{heir, cr::worker::Shape(spec)});
  any_ = true;
}

const TableState& Replacements::Latest(const TableState& opened) {
  if (!any_ || opened.pinned) return opened;
  const std::scoped_lock lock(mutex_);
  const TableState& known = opened.heirs.empty() ? opened : opened.heirs.front();
  const Heir* latest = nullptr;
  for (auto next = heirs_.find(known.id); next != heirs_.end(); next = heirs_.find(latest->id)) {
    latest = &next->second;
  }
  if (latest == nullptr) return known;
  return opened.heirs.emplace_front(
      TableState{opened.client, latest->id, latest->shape, opened.priority});
}

}  // namespace chainring::internal
