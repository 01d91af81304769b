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
constexpr std::chrono::seconds kTidyInterval{2};
// For a network file system to show a file that another machine has seen.
constexpr std::chrono::seconds kSharedFolderLag{10};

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
                         std::uint32_t epochs, bool shuffle)
    : group_(options.group),
      files_(CutAll(inputs, {options.chunk_bytes, shuffle, options.input.encoding})) {
  std::vector<std::size_t> order(files_.size());
  std::iota(order.begin(), order.end(), 0);
  for (std::uint32_t epoch = 0; epoch < epochs; ++epoch) {
    if (shuffle) Random(options.seed, epoch).Shuffle(std::span(order));
    for (const std::size_t i : order) {
      const std::string name = fmt::format("{}, epoch {}", files_[i]->id, epoch + 1);
      entries_[name] = {files_[i], epoch, std::span(files_).first(i)};
      unoffered_.push_back({name, files_[i]->chunks});
    }
  }
}

void FileCatalog::Refresh(Schedule& schedule) {
  const std::lock_guard lock(mutex_);
  Offer(schedule, unoffered_);
  unoffered_ = {};
}

std::optional<Catalog::Entry> FileCatalog::Find(const std::string& input) const {
  if (const auto found = entries_.find(input); found != entries_.end()) return found->second;
  throw InvalidArgument(fmt::format(
      "job {} has the unfinished input {}, which this command does not have; give all its runs the "
      "same files, --epochs and order, or use another --group",
      Quoted(group_), Printable(input)));
}

FolderCatalog::FolderCatalog(const TrainOptions& options, bool shuffle,
                             const NoticeCallback& notice)
    : lag_(options.group.empty() ? Clock::duration() : SettleTime(options) + kSharedFolderLag),
      watch_(options.files, SettleTime(options),
             {options.chunk_bytes, shuffle, options.input.encoding}, notice) {}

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
  std::vector<Schedule::Input> inputs;
  inputs.reserve(unoffered_.size());
  for (const CutFilePtr& file : std::exchange(unoffered_, {})) {
    inputs.push_back({file->id, file->chunks});
  }
  Offer(schedule, inputs);
}

// Has the schedule forget the files that are gone, once they are done.
void FolderCatalog::Tidy(Schedule& schedule) {
  if (gone_when_tidy_ == watch_.gone() || Clock::now() < next_tidy_) return;
  next_tidy_ = Clock::now() + kTidyInterval;
  const std::vector<std::string> ids = watch_.Ids();
  // A folder that is not mounted looks empty, and all its files would be learned again.
  if (ids.empty()) return;
  const Schedule::Progress before = schedule.GetProgress();
  schedule.ForgetAllBut(ids);
  if (before.done == before.total) gone_when_tidy_ = watch_.gone();
}

bool FolderCatalog::Gone(const std::string& input) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(last_asked_, input) != input) next_scan_ = {};
  ScanIfDue();
  // A folder that cannot be listed, or that looks empty as an unmounted one does, may come back.
  const std::vector<std::string> ids = watch_.Ids();
  return !ids.empty() && std::ranges::find(ids, input) == ids.end();
}

std::optional<Catalog::Entry> FolderCatalog::Find(const std::string& input) const {
  const std::lock_guard lock(mutex_);
  if (CutFilePtr file = watch_.Find(input)) return Entry{std::move(file)};
  return std::nullopt;
}

}  // namespace cr::learn
