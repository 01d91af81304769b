#include "learn/train/chunk_work.h"

#include <functional>
#include <utility>

#include <fmt/core.h>

#include "learn/formats/random.h"
#include "learn/text/text.h"
#include "learn/train/row_store.h"

namespace cr::learn {
namespace {

constexpr std::size_t kRecordsPerBlock = 512;

}  // namespace

class ChunkWork::Rank {
 public:
  Rank(ChunkWork& work, Learner& learner)
      : work_(work),
        learner_(learner),
        member_(learner.member()),
        schedule_(work.options_.group.empty() ? work.local_ : *member_.schedule()),
        reader_(work.options_.reading) {}

  void Run() {
    member_.Suspend();
    while (true) {
      if (work_.team_.Quitting()) throw Stopped();
      work_.catalog_.Refresh(schedule_);
      work_.NoteProgress(schedule_);
      if (const std::optional<Schedule::Chunk> chunk = schedule_.Take()) {
        Learn(*chunk);
        schedule_.Done(*chunk);
        work_.NoteProgress(schedule_);
        continue;
      }
      const Schedule::Progress progress = schedule_.GetProgress();
      if (progress.done == progress.total && !work_.catalog_.endless()) break;
      // More files may come, or a chunk may come back from a worker that dies.
      missing_since_.reset();
      member_.Suspend();
      work_.team_.Pause();
    }
    work_.NoteProgress(schedule_);
  }

 private:
  void Learn(const Schedule::Chunk& chunk) {
    const std::optional<Catalog::Entry> entry = Find(chunk.input);
    if (!entry) return work_.SkipFile(chunk.input, Printable(chunk.input) + " is gone");
    if (work_.options_.shuffle) member_.Suspend();  // Until the whole chunk is read.
    bool opened = false;
    const NextBatch read = [&](std::uint32_t rows, Batch& batch) {
      try {
        if (!std::exchange(opened, true)) reader_.Open(*entry->file, chunk.index, entry->earlier);
        if (!reader_.Next(rows, batch.block)) return false;
      } catch (const chainring::Error& error) {
        if (!work_.options_.skip_bad_files) throw;
        work_.SkipFile(chunk.input, error.what());
        return false;
      }
      batch.block.Parse();
      batch.epoch = entry->epoch;
      work_.checker_.Add(batch.block, batch.epoch);
      return true;
    };
    work_.options_.shuffle ? LearnShuffled(read, chunk)
                           : learner_.Learn(read, Learner::Supply::kStored);
    reader_.Close();
  }

  void LearnShuffled(const NextBatch& read, const Schedule::Chunk& chunk) {
    RowStore store;
    Batch parsed;
    while (read(kRecordsPerBlock, parsed)) store.Append(parsed.block.rows);
    if (store.rows() == 0) return;
    const std::uint64_t seed = Random(work_.options_.seed + parsed.epoch, chunk.index).Next();
    RowCursor cursor(store, {.shuffle = true, .seed = seed});
    learner_.Learn(
        [&](std::uint32_t rows, Batch& batch) {
          batch.epoch = parsed.epoch;
          return cursor.Next(batch.block.rows, rows);
        },
        Learner::Supply::kStored);
  }

  // Another process may have seen a file that this one is yet to see. One wait serves for a whole
  // run of missing files, as there is when a job resumes in a folder that has been cleared out.
  std::optional<Catalog::Entry> Find(const std::string& input) {
    while (true) {
      if (std::optional<Catalog::Entry> entry = work_.catalog_.Find(input)) {
        missing_since_.reset();
        return entry;
      }
      if (!missing_since_) missing_since_ = Clock::now();
      const bool waited = Clock::now() - *missing_since_ >= work_.catalog_.lag();
      if (waited && work_.catalog_.Gone(input)) return std::nullopt;
      member_.Suspend();
      work_.team_.Pause();
      work_.catalog_.Refresh(schedule_);
    }
  }

  ChunkWork& work_;
  Learner& learner_;
  Model::Member& member_;
  Schedule& schedule_;
  ChunkReader reader_;
  std::optional<Clock::time_point> missing_since_;
};

ChunkWork::ChunkWork(Options options, Catalog& catalog, Team& team, SharedRowChecker& checker)
    : options_(std::move(options)), catalog_(catalog), team_(team), checker_(checker) {}

void ChunkWork::Run(Learner& learner) { Rank(*this, learner).Run(); }

std::optional<JobProgress> ChunkWork::progress() const {
  const std::lock_guard lock(mutex_);
  return progress_;
}

void ChunkWork::NoteProgress(const Schedule& schedule) {
  const std::lock_guard lock(mutex_);
  const auto [total, done] = schedule.GetProgress();
  const bool first = !std::exchange(progress_, JobProgress{total, done});
  if (!first || done == 0 || options_.group.empty()) return;
  const std::string job = "job " + Quoted(options_.group);
  options_.reading.notice(
      done == total && !catalog_.endless()
          ? job + " is finished already; to learn this input again, give another --group"
          : fmt::format("{} goes on from {} of its {} chunks", job, done, total));
}

void ChunkWork::SkipFile(const std::string& input, const std::string& cause) {
  const std::lock_guard lock(mutex_);
  // The chunks of a file come together, and all fail alike.
  if (std::exchange(last_skipped_, input) == input) return;
  options_.reading.notice(fmt::format("skipping a file ({} so far): {}", ++skipped_files_, cause));
}

}  // namespace cr::learn
