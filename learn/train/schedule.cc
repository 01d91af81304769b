#include "learn/train/schedule.h"

#include <set>
#include <string_view>

namespace cr::learn {

void LocalSchedule::Offer(std::span<const Input> inputs) {
  const std::lock_guard lock(mutex_);
  for (const Input& input : inputs) {
    const auto [at, added] = inputs_.emplace(input.name, Counts{input.chunks});
    if (!added) continue;
    waiting_.push_back(at);
    progress_.total += input.chunks;
  }
}

void LocalSchedule::ForgetAllBut(std::span<const std::string> names) {
  const std::set<std::string_view> kept(names.begin(), names.end());
  const std::lock_guard lock(mutex_);
  std::erase_if(inputs_, [&](const Inputs::value_type& input) {
    const auto& [name, counts] = input;
    if (counts.done < counts.chunks || kept.contains(name)) return false;
    progress_.total -= counts.chunks;
    progress_.done -= counts.chunks;
    return true;
  });
}

std::optional<Schedule::Chunk> LocalSchedule::Take() {
  const std::lock_guard lock(mutex_);
  if (waiting_.empty()) return std::nullopt;
  auto& [name, counts] = *waiting_.front();
  if (++counts.taken == counts.chunks) waiting_.pop_front();
  return Chunk{name, counts.taken - 1};
}

void LocalSchedule::Done(const Chunk& chunk) {
  const std::lock_guard lock(mutex_);
  ++inputs_.at(chunk.input).done;
  ++progress_.done;
}

Schedule::Progress LocalSchedule::GetProgress() const {
  const std::lock_guard lock(mutex_);
  return progress_;
}

}  // namespace cr::learn
