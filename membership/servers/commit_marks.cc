#include "membership/servers/commit_marks.h"

#include <algorithm>
#include <utility>

#include "storage/keys.h"

namespace cr::membership {
namespace {

// The value is the ClusterId, and then a Position for each arc.
constexpr char kKey[] = "commits";
constexpr Duration kStoreInterval = std::chrono::milliseconds(250);

}  // namespace

void CommitMarks::Load() {
  marks_.assign(map_.chains.size(), {});
  const auto read = [&](std::string_view, const Result<Bytes>& value) {
    if (!value.ok()) return false;
    ByteReader in(value->span());
    const auto cluster = in.Get<ClusterId>();
    const std::span<const Position> stored = in.GetArray<Position>(marks_.size());
    if (in.done() && cluster == map_.cluster) marks_.assign(stored.begin(), stored.end());
    return false;
  };
  folder_.Scan(storage::Space::kMeta, kKey, storage::KeyAfter(kKey), read).IgnoreError();
}

bool CommitMarks::Abandoned(ArcId arc, Position committed) const {
  return std::ranges::any_of(map_.chain(arc).revivals, [&](const PastRevival& revival) {
    return revival.WentWithout(committed);
  });
}

Position CommitMarks::Of(ArcId arc) const {
  const Position mark = marks_[Raw(arc)];
  return Abandoned(arc, mark) ? Position{} : mark;
}

void CommitMarks::Advance(ArcId arc, Position committed) {
  if (Raw(arc) >= marks_.size() || committed.birth > map_.chain(arc).epoch ||
      committed <= Of(arc) || Abandoned(arc, committed)) {
    return;
  }
  marks_[Raw(arc)] = committed;
  changed_ = true;
}

void CommitMarks::OnTick(Duration now) {
  if (!changed_ || now < store_at_ || storing_->exchange(true)) return;
  changed_ = false;
  store_at_ = now + kStoreInterval;
  ByteWriter out;
  out.Put(map_.cluster);
  out.PutArray<Position>(marks_);
  // A failure is ignored here: the same disk will fail the next map, which halts the manager.
  folder_.Write({.puts = {{storage::Space::kMeta, kKey, {out.Finish()}}}, .sync = true},
                [storing = storing_](const Status&) { *storing = false; });
}

}  // namespace cr::membership
