#include "learn/train/chunk_work.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include <fmt/core.h>

#include "learn/formats/feature_hash.h"
#include "learn/model/row_store.h"
#include "learn/text/text.h"

namespace cr::learn {
namespace {

constexpr std::uint32_t kRecordsPerBlock = 512;
constexpr int kRestPerProgress = 9;
constexpr std::chrono::seconds kRetryUnavailable{2};

}  // namespace

class ChunkWork::Rank {
 public:
  Rank(ChunkWork& work, Learner& learner)
      : work_(work),
        learner_(learner),
        member_(learner.member()),
        schedule_(*member_.schedule()),
        reader_(work.options_.reading) {}

  void Run() {
    try {
      member_.Suspend();
      while (!Step()) {
        if (work_.team_.Quitting()) throw Stopped();
      }
    } catch (const Stopped&) {
      work_.NoteProgress(schedule_, /*now=*/true);
      throw;
    }
    work_.NoteProgress(schedule_, /*now=*/true);
  }

 private:
  // Learns one chunk, or waits for a moment. Returns whether the job is finished.
  bool Step() {
    work_.catalog_.Refresh(schedule_);
    work_.NoteProgress(schedule_, /*now=*/false);
    std::erase_if(unavailable_, [](const auto& input) { return Clock::now() >= input.second; });
    // A process takes only what it can see, so it never stands in the way of one that sees more.
    const std::optional<Schedule::Chunk> chunk = schedule_.TakeIf([this](const std::string& input) {
      return !unavailable_.contains(input) && work_.catalog_.Find(input);
    });
    if (chunk) {
      LearnOrGiveBack(*chunk);
      return false;
    }
    if (!work_.catalog_.endless() && work_.Finished(schedule_)) return true;
    // More files may come, or a chunk may come back from a worker that dies.
    member_.Suspend();
    work_.team_.Pause();
    return false;
  }

  void LearnOrGiveBack(const Schedule::Chunk& chunk) {
    try {
      const std::optional<Catalog::Entry> entry = work_.catalog_.Find(chunk.input);
      if (entry && Learn(chunk, *entry)) {
        schedule_.Done(chunk);
      } else {
        unavailable_[chunk.input] = Clock::now() + kRetryUnavailable;
        schedule_.GiveBack(chunk);
      }
    } catch (const ChunkLost&) {
      reader_.Close();
    }
  }

  // Returns false if the file could not be read to the chunk's end, through no fault of its rows.
  bool Learn(const Schedule::Chunk& chunk, const Catalog::Entry& entry) {
    const std::vector<std::uint64_t> positions = schedule_.Positions();
    // Reading may take long before the first batch, and must not hold the others up.
    if (work_.options_.shuffle || positions[0] > 0) member_.Suspend();
    bool opened = false;
    bool available = true;
    const NextBatch read = [&](std::uint32_t rows, Batch& batch) {
      try {
        if (!std::exchange(opened, true)) reader_.Open(*entry.file, chunk.index, entry.earlier);
        if (!reader_.Next(rows, batch.block)) return false;
      } catch (const chainring::Error& error) {
        const bool bad = dynamic_cast<const chainring::InvalidArgument*>(&error) != nullptr &&
                         dynamic_cast<const FileUnavailable*>(&error) == nullptr;
        if (bad ? !work_.options_.skip_bad_files : !work_.catalog_.endless()) throw;
        bad ? work_.SkipFile(chunk.input, error.what())
            : work_.options_.reading.notice(
                  fmt::format("leaving a file for later: {}", error.what()));
        available = bad;
        return false;
      }
      batch.block.Parse();
      return true;
    };
    const auto check = [&](const Batch& batch) { work_.checker_.Add(batch.block, entry.epoch); };
    if (work_.options_.shuffle) {
      RowStore store;
      for (Batch parsed; read(kRecordsPerBlock, parsed); store.Append(parsed.block.rows))
        check(parsed);
      // Positions count rows in this order, so it must follow from the chunk alone.
      RowCursor cursor(store, {.shuffle = true, .seed = Mix(NameSeed(chunk.input) + chunk.index)});
      const auto next = [&](std::uint32_t rows, Batch& batch) {
        return cursor.Next(batch.block.rows, rows);
      };
      if (available && store.rows() > 0)
        LearnFrom(positions, entry.epoch, next, [](const Batch&) {});
    } else {
      LearnFrom(positions, entry.epoch, read, check);
    }
    reader_.Close();
    return available;
  }

  // Passes over the rows before the first of `positions`, and ends a batch at each of the others.
  void LearnFrom(const std::vector<std::uint64_t>& positions, std::uint32_t epoch,
                 const NextBatch& next, const std::function<void(const Batch&)>& check) {
    std::uint64_t position = 0;
    learner_.Learn(
        [&](std::uint32_t rows, Batch& batch) {
          while (true) {
            if (work_.team_.Quitting()) throw Stopped();
            const bool learned = position < positions[0];
            const auto end = std::upper_bound(positions.begin(), positions.end(), position);
            const std::uint64_t most = learned ? kRecordsPerBlock : rows;
            if (!next(static_cast<std::uint32_t>(
                          end == positions.end() ? most : std::min(most, *end - position)),
                      batch))
              return false;
            batch.in_chunk = {position, position + batch.block.rows.size()};
            position = batch.in_chunk->to;
            if (learned) continue;
            check(batch);
            if (batch.block.rows.size() == 0) continue;
            batch.epoch = epoch;
            work_.scaling_.ObserveAndApply(batch.block.rows);
            return true;
          }
        },
        Learner::Supply::kStored);
  }

  ChunkWork& work_;
  Learner& learner_;
  Model::Member& member_;
  Schedule& schedule_;
  ChunkReader reader_;
  std::map<std::string, Clock::time_point> unavailable_;  // Until when each input is left alone.
};

ChunkWork::ChunkWork(Options options, Catalog& catalog, Team& team, SharedRowChecker& checker,
                     Scaling& scaling)
    : options_(std::move(options)),
      catalog_(catalog),
      team_(team),
      checker_(checker),
      scaling_(scaling) {}

void ChunkWork::Run(Learner& learner) { Rank(*this, learner).Run(); }

std::optional<JobProgress> ChunkWork::progress() const {
  const std::lock_guard lock(mutex_);
  return progress_;
}

void ChunkWork::NoteProgress(Schedule& schedule, bool now) {
  const std::lock_guard one_at_a_time(progress_mutex_);
  const Clock::time_point start = Clock::now();
  if (!now && start < next_progress_) return;
  JobProgress sum;
  for (const Schedule::InputProgress& input : schedule.Inputs()) {
    if (catalog_.endless() && !catalog_.Find(input.name)) continue;
    sum.chunks += input.chunks.total;
    sum.done += input.chunks.done;
  }
  next_progress_ = Clock::now() + kRestPerProgress * (Clock::now() - start);
  const std::lock_guard lock(mutex_);
  const bool first = !std::exchange(progress_, sum);
  if (!first || sum.done == 0 || options_.group.empty()) return;
  const std::string job = "job " + Quoted(options_.group);
  options_.reading.notice(
      sum.done == sum.chunks && !catalog_.endless()
          ? job + " is finished already; to learn this input again, give another --group"
          : fmt::format("{} goes on from {} of its {} chunks", job, sum.done, sum.chunks));
}

bool ChunkWork::Finished(Schedule& schedule) const {
  std::uint64_t left = 0;
  for (const Schedule::InputProgress& input : schedule.Inputs()) {
    if (input.chunks.done == input.chunks.total) continue;
    if (input.taken > 0 || catalog_.Find(input.name)) return false;
    left += input.chunks.total - input.chunks.done;
  }
  if (left == 0) return true;
  throw chainring::InvalidArgument(fmt::format(
      "this command's files are learned, but job {} has unfinished input that the command does not "
      "have, in {} of its chunks; give all its runs the same files, --epochs and order, or use "
      "another --group",
      Quoted(options_.group), left));
}

void ChunkWork::SkipFile(const std::string& input, const std::string& cause) {
  const std::lock_guard lock(mutex_);
  // The chunks of a file come together, and all fail alike.
  if (std::exchange(last_skipped_, input) == input) return;
  options_.reading.notice(fmt::format("skipping a file ({} so far): {}", ++skipped_files_, cause));
}

}  // namespace cr::learn
