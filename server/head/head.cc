#include "server/head/head.h"

#include <utility>

#include "core/base/probe.h"

namespace cr::server {
namespace {

const Origin& OriginOf(const std::variant<Write, Read>& slice) {
  return std::visit([](const auto& either) -> const Origin& { return either.origin; }, slice);
}

}  // namespace

Head::Head(ArcId arc, ArcState& state, replication::Replica& replica, const Shared& shared)
    : state_(state),
      replica_(replica),
      map_(shared.map),
      replies_(shared.replies),
      commits_(replica, replies_),
      reader_(state, map_, replies_, shared.counters, commits_),
      captures_(state, map_, shared.tuning.page_bytes),
      retention_(arc, state, map_, captures_, shared.tuning.tombstones_min),
      row_writer_(state, captures_, retention_),
      applier_(state, map_, row_writer_, commits_, reader_, shared.counters, shared.overflowed),
      rounds_(state, map_, replies_, applier_),
      admission_(state, map_, shared.memory, replica),
      order_(arc, rounds_, reader_, replies_, shared.missing_pushes),
      verifications_(replica, replies_) {}

void Head::OnWrite(Write write) {
  if (!serving_) {
    Reached(Probe::kSliceWhileFetching);
    OwnRuns(write);
    deferred_.emplace_back(std::move(write));
    return;
  }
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
    return replies_.Resend(write.origin);
  }
  if (sequential) return rounds_.OnWrite(std::move(write), *spec, shard);
  applier_.ApplyWrite(std::move(write), shard);
}

void Head::OnRead(Read read) {
  if (!serving_) {
    OwnRuns(read);
    deferred_.emplace_back(std::move(read));
  } else if (read.capture) {
    ServeCapturePage(std::move(read));
  } else {
    reader_.OnRead(std::move(read));
  }
}

void Head::ServeCapturePage(Read read) {
  if (commits_.ReserveAnswer(read.origin, read.answer_bytes) == Admission::kRetryLater) {
    return replies_.Resend(read.origin);
  }
  std::optional<Outcome> page = captures_.NextPage(read);
  page ? commits_.Hold(*std::move(page)) : replies_.Resend(read.origin);
}

void Head::OnVerify(const Origin& origin) {
  serving_ ? verifications_.Start(origin) : replies_.Resend(origin);
}

void Head::OnVerified(std::uint64_t number, std::span<const replication::Digest> digests) {
  verifications_.OnVerified(number, digests);
}

void Head::OnMapChanged(std::span<const SessionId> ended) {
  if (!serving_) return;
  retention_.ForgetDroppedTables();
  admission_.ForgetDroppedTables();
  for (const SessionId session : ended) state_.DropSession(session);
  rounds_.OnMapChanged();
  reader_.RetryAll();
}

void Head::OnClientGone(ConnectionId connection) {
  captures_.OnClientGone(connection);
  reader_.OnClientGone(connection);
  rounds_.OnClientGone(connection);
  commits_.OnClientGone(connection);
  // While the replica cannot fetch, each reconnection would otherwise add another set of slices.
  std::erase_if(deferred_,
                [&](const Slice& slice) { return OriginOf(slice).connection == connection; });
}

void Head::OnTick(Duration elapsed) {
  admission_.OnTick(elapsed);
  commits_.OnTick(elapsed);
  if (serving_) {
    const std::int64_t free_bytes = admission_.ChainFreeBytes();
    captures_.OnTick(elapsed, /*over_limit=*/free_bytes < 0);
    retention_.OnTick(elapsed, free_bytes);
  }
  reader_.OnTick();
  rounds_.OnTick();
  verifications_.OnTick();
}

void Head::BeforeCut() {
  if (serving_ || !replica_.serving()) return;
  serving_ = true;
  std::vector<SessionId> ended = state_.Sessions();
  std::erase_if(ended, [&](SessionId session) { return map_.Find(session) != nullptr; });
  OnMapChanged(ended);
  for (Slice& slice : std::exchange(deferred_, {})) {
    std::visit([&](auto& either) { BindRuns(either.runs, state_, map_); }, slice);
    if (Write* write = std::get_if<Write>(&slice)) {
      for (TableRun& run : write->runs) {
        if (run.spec == nullptr) write->Refuse(run, TableDropped());
      }
      OnWrite(std::move(*write));
    } else {
      OnRead(std::move(std::get<Read>(slice)));
    }
  }
}

void Head::AfterCommit() {
  admission_.AfterCommit();
  commits_.SendCommitted();
}

void Head::Resign() {
  commits_.RedirectAll();
  rounds_.RedirectAll();
  reader_.RedirectAll();
  verifications_.RedirectAll();
  for (const Slice& slice : std::exchange(deferred_, {})) replies_.NotHead(OriginOf(slice));
}

}  // namespace cr::server
