#include "learn/train/catalog.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include <fmt/core.h>

#include "learn/formats/random.h"
#include "learn/text/text.h"

namespace cr::learn {
namespace {

using chainring::InvalidArgument;

constexpr std::chrono::milliseconds kScanInterval{200};
// A very large folder is scanned less often, so that scans take at most a tenth of a thread.
constexpr int kRestPerScan = 9;
constexpr std::chrono::seconds kTidyInterval{60};
// A job remembers at least this many files that have left its folders, in case they were moved and
// come back, or in case only this process cannot see them yet.
constexpr std::size_t kAbsentFilesKept = 20'000;

std::unordered_set<std::string> KnownInputs(Schedule& schedule) {
  std::unordered_set<std::string> names;
  for (Schedule::InputProgress& input : schedule.Inputs()) names.insert(std::move(input.name));
  return names;
}

Clock::duration SettleTime(const TrainOptions& options) {
  return std::chrono::duration_cast<Clock::duration>(
      std::min<chainring::Seconds>(options.settle, std::chrono::years(1)));
}

void Offer(Schedule& schedule, std::span<const Schedule::Input> inputs) {
  try {
    if (!inputs.empty()) schedule.Offer(inputs);
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(
        fmt::format("{}; all runs of a job need the same --chunk-size", error.what()));
  }
}

}  // namespace

FileCatalog::FileCatalog(const std::vector<Input>& inputs, const TrainOptions& options,
                         std::uint32_t epochs, bool shuffle, const StopCheck& stop)
    : files_(CutAll(inputs, {options.chunk_bytes, shuffle, options.input.encoding, stop})),
      epochs_(epochs),
      seed_(shuffle ? std::optional(options.seed) : std::nullopt) {}

void FileCatalog::Refresh(Schedule& schedule) {
  const std::lock_guard lock(mutex_);
  if (offered_) return;
  const std::unordered_set<std::string> known = KnownInputs(schedule);
  std::vector<Schedule::Input> inputs;
  std::vector<std::size_t> order(files_.size());
  std::iota(order.begin(), order.end(), 0);
  for (std::uint32_t epoch = 0; epoch < epochs_; ++epoch) {
    if (seed_) Random(*seed_, epoch).Shuffle(std::span(order));
    for (const std::size_t i : order) {
      std::string name = fmt::format("{}, epoch {}", files_[i]->old_id, epoch + 1);
      if (!known.contains(name))
        name = epoch == 0 ? files_[i]->id : fmt::format("{}/{}", files_[i]->id, epoch + 1);
      entries_[name] = {files_[i], epoch, std::span(files_).first(i)};
      inputs.push_back({std::move(name), files_[i]->chunks});
    }
  }
  Offer(schedule, inputs);
  offered_ = true;
}

std::optional<Catalog::Entry> FileCatalog::Find(const std::string& input) const {
  const auto found = entries_.find(input);
  return found == entries_.end() ? std::nullopt : std::optional(found->second);
}

FolderCatalog::FolderCatalog(const TrainOptions& options, bool shuffle,
                             const NoticeCallback& notice, const StopCheck& stop)
    : watch_(options.files, SettleTime(options),
             {options.chunk_bytes, shuffle, options.input.encoding, stop}, notice) {}

std::vector<CutFilePtr> FolderCatalog::Preview() {
  const std::lock_guard lock(mutex_);
  std::erase_if(unoffered_, [this](const CutFilePtr& file) { return !watch_.Find(file->id); });
  return ScanIfDue();
}

std::vector<CutFilePtr> FolderCatalog::ScanIfDue() {
  const Clock::time_point start = Clock::now();
  if (start < next_scan_) return {};
  std::vector<CutFilePtr> fresh = watch_.Scan(start);
  const Clock::time_point end = Clock::now();
  // The time that new files take is not spent again.
  next_scan_ =
      end + std::max<Clock::duration>(
                kScanInterval, fresh.empty() ? kRestPerScan * (end - start) : Clock::duration());
  unoffered_.insert(unoffered_.end(), fresh.begin(), fresh.end());
  unreadable_ = watch_.unreadable();
  return fresh;
}

void FolderCatalog::Refresh(Schedule& schedule) {
  const std::lock_guard lock(mutex_);
  const Clock::time_point due = next_scan_;
  ScanIfDue();
  // Only on a fresh scan: a file that it lacks may have been learned by another process since.
  if (next_scan_ != due) Tidy(schedule);
  if (!known_at_start_) known_at_start_ = KnownInputs(schedule);
  std::vector<Schedule::Input> inputs;
  inputs.reserve(unoffered_.size());
  for (const CutFilePtr& file : unoffered_) {
    inputs.push_back(
        {known_at_start_->contains(file->old_id) ? file->old_id : file->id, file->chunks});
  }
  Offer(schedule, inputs);
  unoffered_.clear();
}

// Has the schedule forget the oldest of the files that are gone, once they are done.
void FolderCatalog::Tidy(Schedule& schedule) {
  if (gone_when_tidy_ == watch_.gone() || Clock::now() < next_tidy_) return;
  next_tidy_ = Clock::now() + kTidyInterval;
  gone_when_tidy_ = watch_.gone();
  std::vector<std::string> absent;
  for (Schedule::InputProgress& input : schedule.Inputs()) {
    if (!watch_.Find(input.name)) absent.push_back(std::move(input.name));
  }
  if (absent.size() <= kAbsentFilesKept) return;
  std::vector<std::string> kept = watch_.Ids();
  // A folder that is not mounted looks empty, and all its files would be learned again.
  if (kept.empty()) return;
  // Inputs are listed oldest first. Those that others have offered meanwhile are the newest.
  const std::unordered_set<std::string> oldest(absent.begin(), absent.end() - kAbsentFilesKept);
  for (Schedule::InputProgress& input : schedule.Inputs()) {
    if (!oldest.contains(input.name)) kept.push_back(std::move(input.name));
  }
  schedule.ForgetAllBut(kept);
}

std::optional<Catalog::Entry> FolderCatalog::Find(const std::string& input) const {
  const std::lock_guard lock(mutex_);
  if (CutFilePtr file = watch_.Find(input)) return Entry{std::move(file)};
  return std::nullopt;
}

}  // namespace cr::learn
