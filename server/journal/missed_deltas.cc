#include "server/journal/missed_deltas.h"

#include <algorithm>
#include <utility>

#include "core/base/probe.h"

namespace cr::server {
namespace {

// A head cuts no more deltas than this ahead of a commit, unless something forces it to.
constexpr std::size_t kRecentMax = 2;
// A member that stays away for longer is unlikely to return, and the pages take disk.
constexpr Duration kKeptForMax = std::chrono::minutes(30);

// A page is a run of these, each followed by its body.
struct DeltaHeader {
  Position position;
  std::uint64_t checksum;
  std::uint64_t body_bytes;
};

}  // namespace

void MissedDeltas::Restart(Position position) {
  StopKeeping();
  while (!recent_.empty()) DropOldestRecent();
  floor_ = last_ = position;
}

void MissedDeltas::DropOldestRecent() {
  floor_ = recent_.front().position;
  lane_.memory_bytes -= recent_.front().body.size();
  recent_.erase(recent_.begin());
}

void MissedDeltas::Append(Position previous, const replication::Delta& delta) {
  if (previous != last_) Restart(previous);
  last_ = delta.position;
  if (keeping()) return AddToOpenPage(delta);
  recent_.push_back(delta);
  lane_.memory_bytes += delta.body.size();
  while (recent_.size() > kRecentMax ||
         (!recent_.empty() && lane_.memory_bytes > lane_.tuning.missed_memory_bytes_max)) {
    DropOldestRecent();
  }
}

void MissedDeltas::OnCommitted(Position committed) {
  while (!recent_.empty() && recent_.front().position <= committed) DropOldestRecent();
}

void MissedDeltas::Keep(Position now, std::uint64_t arc_bytes) {
  if (now != last_) Restart(now);
  if (keeping()) return;
  bytes_left_ = std::max<std::uint64_t>(arc_bytes, lane_.tuning.missed_bytes_min);
  kept_for_ = {};
  for (const replication::Delta& delta : std::exchange(recent_, {})) {
    lane_.memory_bytes -= delta.body.size();
    if (keeping()) AddToOpenPage(delta);
  }
}

void MissedDeltas::StopKeeping() {
  if (!keeping()) return;
  if (!page_ends_.empty()) {
    lane_.writer.batch(LaneWriter::Order::kNone)
        .erases.push_back({storage::Space::kPages, KeyOf(0), KeyOf(page_ends_.size())});
  }
  ++run_;
  floor_ = last_;
  bytes_left_.reset();
  births_.clear();
  page_ends_ = {};
  unstored_pages_.clear();
  open_page_ = ByteWriter();
  replayed_.reset();
  loading_.reset();
}

void MissedDeltas::OnTick(Duration elapsed) {
  if (keeping() && (kept_for_ += elapsed) > kKeptForMax) StopKeeping();
}

void MissedDeltas::AddToOpenPage(const replication::Delta& delta) {
  *bytes_left_ -= static_cast<std::int64_t>(sizeof(DeltaHeader) + delta.body.size());
  // A disk that falls behind must not hold up the chain for the sake of a member that is away.
  if (*bytes_left_ < 0 || lane_.memory_bytes >= 2 * lane_.tuning.missed_memory_bytes_max) {
    return StopKeeping();
  }
  if (births_.empty() || births_.rbegin()->second != delta.position.birth) {
    births_[delta.position.index] = delta.position.birth;
  }
  open_page_.Put(DeltaHeader{delta.position, delta.checksum, delta.body.size()});
  open_page_.PutArray(delta.body.span());
  open_through_ = delta.position.index;
  // Every arc of the lane may have a page open.
  if (open_page_.size() >= lane_.tuning.page_bytes / 8) ClosePage();
}

void MissedDeltas::ClosePage() {
  const Bytes& page = unstored_pages_.emplace_back(open_page_.Finish());
  lane_.memory_bytes += page.size();
  lane_.writer.PutPage(KeyOf(page_ends_.size()), page);
  page_ends_.push_back(open_through_);
  lane_.writer.ThenStored([this, run = run_, bytes = page.size()] {
    lane_.memory_bytes -= bytes;
    if (run == run_) unstored_pages_.pop_front();
  });
}

std::string MissedDeltas::KeyOf(std::uint64_t page) const {
  return storage::MakeKey(kMissedPrefix, Raw(arc_), run_, page);
}

bool MissedDeltas::BeginReplay(Position from, Position now) {
  if (!keeping() || now != last_ || from.index >= now.index) return false;
  const auto later_epoch = births_.upper_bound(from.index);
  const bool among_kept =
      later_epoch != births_.begin() && std::prev(later_epoch)->second == from.birth;
  if (from != floor_ && !among_kept) return false;
  replayed_ = from.index;
  loading_.reset();
  return true;
}

std::size_t MissedDeltas::NextPageNumber() const {
  return std::ranges::upper_bound(page_ends_, *replayed_) - page_ends_.begin();
}

bool MissedDeltas::PrepareNext(std::function<void()> wake) {
  if (loading_ != nullptr) return loading_->ready;
  if (!replayed_ || NextPageNumber() + unstored_pages_.size() >= page_ends_.size()) return true;
  Reached(Probe::kMissedDeltasRead);
  loading_ = std::make_shared<Loading>();
  const auto read = [&disk = lane_.disk, loading = loading_, key = KeyOf(NextPageNumber())] {
    const auto take = [&](std::string_view, const Result<Bytes>& page) {
      loading->page = page.value_or(Bytes());
      return false;
    };
    disk.Scan(storage::Space::kPages, key, key + '\0', take).IgnoreError();
    return false;
  };
  lane_.disk.RunInBackground(storage::Job::kLookup, read,
                             [loading = loading_, wake = std::move(wake)] {
                               loading->ready = true;
                               wake();
                             });
  return false;
}

std::vector<replication::Delta> MissedDeltas::NextDeltas() {
  if (!replayed_) return {};
  if (NextPageNumber() == page_ends_.size() && open_page_.size() > 0) ClosePage();
  const std::size_t pages_left = page_ends_.size() - NextPageNumber();
  Bytes page;
  if (loading_ != nullptr) {
    page = std::exchange(loading_, nullptr)->page;
  } else if (pages_left > 0) {
    page = unstored_pages_[unstored_pages_.size() - pages_left];
  }
  std::vector<replication::Delta> deltas;
  for (ByteReader in(page.span()); in.left() > 0;) {
    const auto header = in.Get<DeltaHeader>();
    const std::size_t offset = in.offset();
    in.GetArray<std::byte>(header.body_bytes);
    if (!in.ok()) break;
    if (header.position.index <= *replayed_) continue;
    deltas.push_back({header.position, page.Slice(offset, header.body_bytes), header.checksum});
    replayed_ = header.position.index;
  }
  if (deltas.empty()) StopKeeping();
  return deltas;
}

}  // namespace cr::server
