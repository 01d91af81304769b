#include "server/head/cold/fetch_queue.h"

#include <utility>

#include "server/reads/reader.h"

namespace cr::server {
namespace {

// A short wait is not worth a copy of the slice's arrays.
constexpr int kTicksToPinFrame = 10;

}  // namespace

const Origin& OriginOf(const AnySlice& slice) {
  return std::visit([](const auto& either) -> const Origin& { return either.origin; }, slice);
}

void Rebind(AnySlice& slice, ArcState& state, const ClusterMap& map) {
  std::visit([&](auto& either) { BindRuns(either.runs, state, map); }, slice);
  Write* const write = std::get_if<Write>(&slice);
  if (write == nullptr) return;
  for (TableRun& run : write->runs) {
    if (run.spec == nullptr) write->Refuse(run, TableDropped());
  }
}

bool FetchQueue::Prepare(const Write& write, RowFetcher::Fetch& fetch) {
  // A push to a sequential table may wait for its round, which fetches for all ranks.
  const bool in_round = write.sequential_table != TableId{} && write.kind == WriteKind::kUpdate;
  if (in_round || !RowFetcher::MayBeCold(write.runs)) return true;
  const Prospect prospect = foresee_(write);
  if (prospect == Prospect::kApplied) {
    // Admission counts the rows of a push. Counted before, they could send that very push back.
    const bool is_push = write.sequential_table == TableId{} && write.kind != WriteKind::kErase;
    using Counted = RowFetcher::Counted;
    return fetcher_.MoveIn(write.runs, fetch, is_push ? Counted::kByCaller : Counted::kHere);
  }
  congested_ |= prospect == Prospect::kCongested;
  return prospect == Prospect::kOutOfTurn;
}

bool FetchQueue::Prepare(const Read& read, RowFetcher::Fetch& fetch) {
  if (!fetcher_.pulls_move_rows() || !RowFetcher::MayBeCold(read.runs)) return true;
  // A pull that lacks a push is parked, and fetches later. Waiting here, it could use up the quota
  // that the push needs, each time that both are sent.
  if (read.runs[0].shard != nullptr && MissingPush(read, state_, map_)) return true;
  // Rows that moved for an answer with no room would only push others out, again at each resend.
  const bool has_memory =
      !fetcher_.Congested(read) && replies_.AnswerFits(read.origin.connection, read.answer_bytes);
  if (!has_memory && !RowFetcher::AllInMemory(read.runs)) {
    congested_ = true;
    return false;
  }
  return fetcher_.MoveIn(read.runs, fetch);
}

void FetchQueue::Resume(absl::FunctionRef<void(AnySlice)> run) {
  congested_ = false;
  // The connections take turns to be first, since the first may use up the memory.
  auto next = waiting_.upper_bound(last_served_);
  for (std::size_t left = waiting_.size(); left > 0; --left, ++next) {
    if (next == waiting_.end()) next = waiting_.begin();
    auto& [connection, queue] = *next;
    // A look-up also knows which keys have no row at all, and so may serve the next slice too.
    for (RowFetcher::Fetch last; !queue.empty(); queue.pop_front()) {
      auto& [slice, fetch, owns_runs, ticks] = queue.front();
      if (fetch == nullptr) fetch = last;
      if (fetch != nullptr && !fetch->ready()) break;
      Rebind(slice, state_, map_);
      const auto prepare = [this, &its_fetch = fetch](const auto& either) {
        return Prepare(either, its_fetch);
      };
      if (!std::visit(prepare, slice)) break;
      last = std::move(fetch);
      last_served_ = connection;
      run(std::move(slice));
    }
  }
  std::erase_if(waiting_, [](const auto& entry) { return entry.second.empty(); });
}

void FetchQueue::OnTick() {
  for (auto& [connection, queue] : waiting_) {
    for (Waiting& waiting : queue) {
      if (++waiting.ticks % kTicksToPinFrame != 0) continue;
      // A look-up keeps every layer since it began, and a chain may be congested for long.
      if (congested_ && waiting.fetch != nullptr && waiting.fetch->ready() &&
          waiting.fetch->KeepsStoredLayers(*state_.cold())) {
        waiting.fetch = nullptr;
      }
      if (std::exchange(waiting.owns_runs, true)) continue;
      std::visit([](auto& either) { OwnRuns(either); }, waiting.slice);
    }
  }
}

void FetchQueue::RedirectAll() {
  for (const auto& [connection, queue] : std::exchange(waiting_, {})) {
    for (const Waiting& waiting : queue) replies_.NotHead(OriginOf(waiting.slice));
  }
}

}  // namespace cr::server
