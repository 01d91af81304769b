#include "worker/slicing/recent_pulls.h"

#include <algorithm>
#include <utility>

#include "core/base/limits.h"

namespace cr::worker {
namespace {

// A head keeps at least as much for a connection; see server/frontend/kept_pulls.cc.
constexpr std::size_t kKeyBytesMax = 4 * kMiB;
constexpr std::size_t kPullsMax = 128;

std::uint64_t SummaryOf(std::span<const KeyList> lists) {
  std::uint64_t summary = 0;
  const auto mix = [&](std::uint64_t word) { summary = (summary ^ word) * 0x9e3779b97f4a7c15U; };
  for (const KeyList& list : lists) {
    mix(list.keys.size());
    if (list.keys.empty()) continue;
    mix(list.keys[list.keys.size() / 2]);
    mix(list.keys.back());
  }
  return summary;
}

}  // namespace

void RecentPulls::Add(std::span<const KeyList> lists, const std::shared_ptr<Partition>& partition) {
  const std::size_t bytes = partition->key_bytes.size();
  if (bytes <= sizeof(Key) || bytes > kKeyBytesMax) return;
  partition->pulled.resize(partition->cuts.size());
  ByteWriter keys(bytes);
  for (const KeyList& list : lists) keys.PutArray(list.keys);
  Pull pull{SummaryOf(lists), lists[0].shape->dense_size, keys.Finish(), partition};

  const std::scoped_lock lock(mutex_);
  pulls_.push_back(std::move(pull));
  key_bytes_ += bytes;
  while (pulls_.size() > kPullsMax || key_bytes_ > kKeyBytesMax) {
    key_bytes_ -= pulls_.front().keys.size();
    pulls_.pop_front();
  }
}

std::shared_ptr<Partition> RecentPulls::Take(std::span<const KeyList> lists) {
  const std::uint64_t summary = SummaryOf(lists);
  std::unique_lock lock(mutex_);
  const auto found = std::ranges::find(pulls_, summary, &Pull::summary);
  if (found == pulls_.end()) return nullptr;
  const Pull pull = std::move(*found);
  pulls_.erase(found);
  key_bytes_ -= pull.keys.size();
  lock.unlock();
  return Matches(pull, lists) ? pull.partition : nullptr;
}

bool RecentPulls::Matches(const Pull& pull, std::span<const KeyList> lists) {
  const std::vector<Partition::Part>& parts = pull.partition->parts;
  if (parts.size() != lists.size() || pull.dense_size != lists[0].shape->dense_size) return false;
  const std::span<const Key> keys = pull.keys.As<Key>();
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const std::size_t end = i + 1 < parts.size() ? parts[i + 1].first_row : keys.size();
    if (parts[i].width != lists[i].width || end - parts[i].first_row != lists[i].keys.size() ||
        !std::equal(lists[i].keys.begin(), lists[i].keys.end(), keys.data() + parts[i].first_row)) {
      return false;
    }
  }
  return true;
}

}  // namespace cr::worker
