#include "server/head/cold/fetch_queue.h"

#include <utility>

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

bool FetchQueue::Begin(const Origin& origin, RowFetcher::Runs runs, RowFetcher::Fetch& fetch) {
  if (!waiting_.contains(origin.connection)) return fetcher_.MoveIn(runs, fetch);
  // A pull begins its look-up while it waits. A push does not, since it mostly has the keys of a
  // pull before it.
  if (origin.kind == Origin::Kind::kPull) std::ignore = fetcher_.Find(runs, fetch);
  return false;
}

void FetchQueue::Resume(absl::FunctionRef<void(AnySlice)> run) {
  for (auto& [connection, queue] : waiting_) {
    // A look-up also knows which keys have no row at all, and so may serve the next slice too.
    for (RowFetcher::Fetch last; !queue.empty(); queue.pop_front()) {
      auto& [slice, fetch, ticks] = queue.front();
      if (fetch == nullptr) fetch = last;
      if (fetch != nullptr && !fetch->ready()) break;
      Rebind(slice, state_, map_);
      const auto runs = std::visit([&](const auto& either) { return RunsToFetch(either); }, slice);
      if (!fetcher_.MoveIn(runs, fetch)) break;
      last = std::move(fetch);
      run(std::move(slice));
    }
  }
  std::erase_if(waiting_, [](const auto& entry) { return entry.second.empty(); });
}

void FetchQueue::OnTick() {
  for (auto& [connection, queue] : waiting_) {
    for (Waiting& waiting : queue) {
      if (++waiting.ticks != kTicksToPinFrame) continue;
      std::visit([](auto& either) { OwnRuns(either); }, waiting.slice);
    }
  }
}

void FetchQueue::RedirectAll(Replies& replies) {
  for (const auto& [connection, queue] : std::exchange(waiting_, {})) {
    for (const Waiting& waiting : queue) replies.NotHead(OriginOf(waiting.slice));
  }
}

}  // namespace cr::server
