#include "server/head/head.h"

#include <utility>

#include "core/base/limits.h"
#include "core/base/probe.h"

namespace cr::server {
namespace {

// Buffers take a member over its limit for moments, which must cost no snapshot and no token.
constexpr Duration kOverLimitMax = std::chrono::seconds(10);

}  // namespace

Head::Head(ArcId arc, ArcState& state, replication::Replica& replica, const Shared& shared,
           ColdReader::Wake wake)
    : state_(state),
      replica_(replica),
      map_(shared.map),
      replies_(shared.replies),
      commits_(replica, replies_),
      memory_(shared.memory, replica),
      fetcher_(state, map_, shared.cold_reader, shared.counters, memory_, std::move(wake)),
      fetch_queue_(state, map_, replies_, fetcher_,
                   [this](const Write& write) { return ProspectOf(write); }),
      spiller_(state, map_, shared.tuning, shared.counters),
      reader_(state, map_, replies_, shared.counters, commits_, fetcher_),
      captures_(state, map_, replies_, commits_, fetcher_, shared.tuning.page_bytes),
      retention_(arc, state, map_, captures_, fetcher_, shared.tuning),
      row_writer_(state, captures_, retention_),
      applier_(state, map_, row_writer_, commits_, reader_, shared.counters, shared.overflowed),
      rounds_(state, map_, replies_, applier_, fetcher_),
      admission_(state, map_, memory_, replica, spiller_),
      order_(arc, rounds_, reader_, replies_, shared.missing_pushes),
      verifications_(replica, replies_) {}

void Head::OnWrite(Write write) {
  if (!serving_) {
    Reached(Probe::kSliceWhileFetching);
    OwnRuns(write);
    deferred_.emplace_back(std::move(write));
  } else if (fetch_queue_.Pass(write)) {
    RunWrite(std::move(write));
  }
}

FetchQueue::Prospect Head::ProspectOf(const Write& write) const {
  using Prospect = FetchQueue::Prospect;
  if (write.sequential_table != TableId{}) return Prospect::kApplied;
  const SessionRecord* record = state_.common().Find(write.session);
  const Sequence consumed = record == nullptr ? Sequence{} : record->sequence;
  if (write.sequence <= consumed || write.previous > consumed) return Prospect::kOutOfTurn;
  return admission_.MustWait(write) ? Prospect::kCongested : Prospect::kApplied;
}

void Head::RunWrite(Write write) {
  const bool sequential = write.sequential_table != TableId{};
  const TableSpec* spec = sequential ? map_.Find(write.sequential_table) : nullptr;
  if (sequential && spec == nullptr) return replies_.Refuse(write.origin, TableDropped());
  const SessionInfo* session = map_.Find(write.session);
  if (session == nullptr || write.made_under < session->opened) {
    Reached(Probe::kPushOfEndedSession);
    return replies_.Refuse(write.origin, SessionEnded());
  }

  // This shard has the record of the write's sequence.
  Shard& shard = sequential ? state_.Open(write.sequential_table, map_) : state_.common();
  const SessionRecord* record = shard.Find(write.session);
  switch (order_.Check(write, record)) {
    case Order::kDuplicate:
      // The duplicate waits for the commit too, since the original may yet be lost with this head.
      return commits_.Hold({write.origin, OutcomeOfOriginal(write, *record)});
    case Order::kTooEarly:
      return replies_.Resend(write.origin);
    case Order::kBehindPull:
      return replies_.BehindPull(write.origin);
    case Order::kNext:
      break;
  }
  if (admission_.AdmitWrite(write) == Admission::kRetryLater) {
    Reached(Probe::kClientOverItsLimit);
    return replies_.Resend(write.origin);
  }
  if (sequential) return rounds_.OnWrite(std::move(write), *spec, shard);
  applier_.ApplyWrite(std::move(write), shard);
}

void Head::OnRead(Read read) {
  if (!serving_) {
    OwnRuns(read);
    deferred_.emplace_back(std::move(read));
  } else if (fetch_queue_.Pass(read)) {
    RunRead(std::move(read));
  }
}

void Head::RunRead(Read read) {
  read.capture ? captures_.OnRead(std::move(read)) : reader_.OnRead(std::move(read));
}

void Head::OnVerify(const Origin& origin) {
  serving_ ? verifications_.Start(origin) : replies_.Resend(origin);
}

void Head::OnVerified(std::uint64_t number, std::span<const replication::Digest> digests) {
  verifications_.OnVerified(number, digests);
}

void Head::OnMapChanged(std::span<const SessionId> ended) {
  if (!serving_) return;
  retention_.OnMapChanged();
  admission_.OnMapChanged();
  for (const SessionId session : ended) state_.DropSession(session);
  rounds_.OnMapChanged();
  reader_.RetryAll();
}

void Head::OnClientGone(ConnectionId connection) {
  fetch_queue_.OnClientGone(connection);
  captures_.OnClientGone(connection);
  reader_.OnClientGone(connection);
  rounds_.OnClientGone(connection);
  commits_.OnClientGone(connection);
  // While the replica cannot fetch, each reconnection would otherwise add another set of slices.
  std::erase_if(deferred_,
                [&](const AnySlice& slice) { return OriginOf(slice).connection == connection; });
}

bool Head::ChainKeepsUp() const { return commits_.lag() < kPingInterval; }

void Head::OnTick(Duration elapsed, bool digesting) {
  memory_.OnTick(elapsed);
  commits_.OnTick(elapsed);
  if (serving_) {
    const std::int64_t free_bytes = memory_.FreeBytes();
    stuck_over_limit_ =
        free_bytes < 0 && spiller_.MovableBytes() == 0 ? stuck_over_limit_ + elapsed : Duration{};
    const bool out_of_memory = stuck_over_limit_ >= kOverLimitMax;
    spiller_.OnTick(elapsed, free_bytes, ChainKeepsUp());
    captures_.OnTick(elapsed, out_of_memory);
    retention_.OnTick(elapsed, out_of_memory, ChainKeepsUp());
  }
  fetcher_.set_pulls_move_rows(!replica_.disk_full());
  fetch_queue_.OnTick();
  if (fetch_queue_.congested()) ResumeAfterFetch();
  reader_.OnTick(elapsed);
  rounds_.OnTick();
  verifications_.OnTick(digesting);
}

void Head::BeforeCut() {
  if (!serving_ && replica_.serving()) BeginServing();
  if (!serving_) return;
  if (fetcher_.TakeWakeUp() || fetch_queue_.congested()) ResumeAfterFetch();
  spiller_.EndTurn(memory_.FreeBytes());
}

void Head::ResumeAfterFetch() {
  // Reads that were parked are older than any slice in the queue.
  reader_.RetryFetching();
  rounds_.RetryFetching();
  captures_.RetryFetching();
  fetch_queue_.Resume([this](AnySlice slice) {
    if (Write* write = std::get_if<Write>(&slice)) return RunWrite(std::move(*write));
    RunRead(std::move(std::get<Read>(slice)));
  });
  retention_.Resume(ChainKeepsUp());
}

void Head::BeginServing() {
  serving_ = true;
  std::vector<SessionId> ended = state_.Sessions();
  std::erase_if(ended, [&](SessionId session) { return map_.Find(session) != nullptr; });
  OnMapChanged(ended);
  for (AnySlice& slice : std::exchange(deferred_, {})) {
    Rebind(slice, state_, map_);
    if (Write* write = std::get_if<Write>(&slice)) {
      OnWrite(std::move(*write));
    } else {
      OnRead(std::move(std::get<Read>(slice)));
    }
  }
}

void Head::AfterCommit() {
  memory_.AfterCommit();
  commits_.SendCommitted();
}

void Head::Resign() {
  commits_.RedirectAll();
  fetch_queue_.RedirectAll();
  captures_.RedirectAll();
  rounds_.RedirectAll();
  reader_.RedirectAll();
  verifications_.RedirectAll();
  for (const AnySlice& slice : std::exchange(deferred_, {})) replies_.NotHead(OriginOf(slice));
}

}  // namespace cr::server
