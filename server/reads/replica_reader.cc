#include "server/reads/replica_reader.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "core/base/limits.h"
#include "core/base/probe.h"

namespace cr::server {
namespace {

// A mark is made, or asked about again, this often.
constexpr Duration kMarkInterval = kPingInterval;

}  // namespace

void ReplicaReader::Reconfigure(const Chain& chain, ServerId self) {
  freshness_.Reconfigure(chain, self);
  // The deltas of a member that has left its chain may never commit.
  replica_.in_sync() ? Ask() : Clear();
}

void ReplicaReader::OnRead(Read read) {
  // The next mark is made early, so that a steady reader with a small max_age seldom waits.
  const std::optional<Duration> confirmed_at = freshness_.confirmed_at();
  if (!freshness_.pending() && confirmed_at && *confirmed_at < *read.as_of + *read.max_age / 2) {
    mark_wanted_ = true;
  }
  std::shared_ptr<ColdLookup> lookup;
  if (!TryServe(read, lookup)) Park(std::move(read), std::move(lookup));
}

bool ReplicaReader::TryServe(Read& read, std::shared_ptr<ColdLookup>& lookup) {
  bool readable = true;
  bool over_quota = false;
  for (const TableRun& run : read.runs) {
    if (run.spec == nullptr) {
      lane_.replies.Refuse(read.origin, TableDropped());
      return true;
    }
    lane_.served.OnRead(run.table);
    const EarlierRows* earlier = EarlierRowsIn(*run.shard);
    readable = readable && earlier != nullptr && earlier->readable();
    over_quota = over_quota || (earlier != nullptr && earlier->over_quota());
  }
  const std::optional<Duration> confirmed_at = freshness_.confirmed_at();
  if (!confirmed_at || *confirmed_at < *read.as_of || !(readable || over_quota)) {
    mark_wanted_ = true;
    lookup = nullptr;
    return false;
  }
  using State = EarlierRecords::State;
  EarlierRecords records;
  const State state =
      readable ? records.Find(read, state_, lane_.cold_reader, wake_.wake(), lookup) : State::kLost;
  if (state == State::kAwaitsDisk) return false;
  if (state == State::kLost) {
    fallback_(std::move(read));
  } else if (lane_.replies.ReserveAnswer(read.origin, read.answer_bytes) == Admission::kAdmitted) {
    SendRows(read, records);
  } else {
    lane_.replies.Resend(read.origin);
  }
  return true;
}

void ReplicaReader::SendRows(const Read& read, const EarlierRecords& records) {
  Replies::RowBuffer buffer = lane_.replies.AllocateRows(
      read.origin.connection, read.answer_bytes / sizeof(float), /*filtered=*/false);
  float* next = buffer.values;
  for (const TableRun& run : read.runs) {
    if (run.keys.count == 0) continue;
    run.shard->rows->Pull(run.keys, next, run.hints);
    EarlierRowsIn(*run.shard)->Rewind(run.keys, next);
    next += run.keys.count * run.spec->dim;
    lane_.counters.ForTable(run.table).rows_pulled += run.keys.count;
  }
  records.FillIn(buffer.values);
  lane_.replies.Finish({read.origin, Ok(), true, std::move(buffer.bytes)});
}

void ReplicaReader::Park(Read read, std::shared_ptr<ColdLookup> lookup) {
  if (lane_.parked_bytes > lane_.parked_bytes_max ||
      lane_.replies.MoveCharge(read.origin, Quota::kParkedPulls) == Admission::kRetryLater) {
    return lane_.replies.Resend(read.origin);
  }
  Reached(Probe::kReadAwaitedMark);
  lane_.parked_bytes += read.origin.charge;
  OwnRuns(read);
  parked_.push_back({std::move(read), std::move(lookup)});
}

void ReplicaReader::RetryParked() {
  for (Parked& parked : std::exchange(parked_, {})) {
    const Origin origin = parked.read.origin;
    BindRuns(parked.read.runs, state_, lane_.map);
    if (!lane_.replies.IsOpen(origin.connection) || TryServe(parked.read, parked.lookup)) {
      lane_.parked_bytes -= origin.charge;
    } else {
      parked_.push_back(std::move(parked));
    }
  }
}

bool ReplicaReader::OnMessage(ServerId from, const replication::Message& message) {
  if (const auto* request = std::get_if<replication::MarkRequest>(&message.content)) {
    lane_.served.OnReadElsewhere(request->tables);
    freshness_.OnRequest(from, message.epoch, *request);
    return true;
  }
  const auto* reply = std::get_if<replication::MarkReply>(&message.content);
  if (reply != nullptr) freshness_.OnReply(from, message.epoch, *reply);
  return reply != nullptr;
}

void ReplicaReader::OnTick(Duration elapsed) {
  if (lane_.served.empty() && marked_tables_.empty() && parked_.empty()) return;
  // The client has long since asked another member, and will ask this one again if need be.
  for (Parked& parked : parked_) parked.waited += elapsed;
  std::erase_if(parked_, [&](const Parked& parked) {
    if (parked.waited <= lane_.map.settings().failure_timeout) return false;
    lane_.parked_bytes -= parked.read.origin.charge;
    lane_.replies.Resend(parked.read.origin);
    return true;
  });
  if (lane_.served.empty()) return Clear();
  since_asked_ += elapsed;
  const bool due = since_asked_ >= kMarkInterval;
  if (due && freshness_.pending()) Ask();
  if (due || marked_tables_.empty()) mark_wanted_ = true;
}

void ReplicaReader::EndTurn() {
  freshness_.AnswerCommitted();
  if (!parked_.empty() && wake_.TakeWakeUp()) RetryParked();
  // The loop ends, because a mark that is made here is recent enough for every parked read.
  while (true) {
    if (wants_turn()) Mark();
    if (!freshness_.TryConfirm()) return;
    for (const TableId table : marked_tables_) {
      if (EarlierRows* earlier = EarlierRowsOf(table)) earlier->OnConfirmed();
    }
    RetryParked();
  }
}

void ReplicaReader::Mark() {
  mark_wanted_ = false;
  std::vector<TableId> served = lane_.served.All();
  for (const TableId table : marked_tables_) {
    if (!std::ranges::binary_search(served, table)) StopKeeping(table);
  }
  marked_tables_ = std::move(served);
  for (const TableId table : marked_tables_) {
    Shard& shard = state_.Open(table, lane_.map);
    if (shard.observer == nullptr) {
      shard.observer = std::make_unique<EarlierRows>(lane_.map.Find(table)->dim, lane_.quota);
    }
    EarlierRowsIn(shard)->OnMarked();
  }
  freshness_.Mark(lane_.elapsed());
  Ask();
}

void ReplicaReader::Ask() {
  if (!freshness_.pending()) return;
  since_asked_ = {};
  freshness_.Ask(lane_.served.ReadHere());
}

EarlierRows* ReplicaReader::EarlierRowsOf(TableId table) const {
  const auto found = state_.shards().find(table);
  return found == state_.shards().end() ? nullptr : EarlierRowsIn(found->second);
}

void ReplicaReader::StopKeeping(TableId table) {
  if (EarlierRowsOf(table) != nullptr) state_.Open(table, lane_.map).observer.reset();
}

void ReplicaReader::Clear() {
  freshness_.Clear();
  for (const TableId table : std::exchange(marked_tables_, {})) StopKeeping(table);
  mark_wanted_ = false;
  for (const Parked& parked : std::exchange(parked_, {})) {
    lane_.parked_bytes -= parked.read.origin.charge;
    lane_.replies.NotHead(parked.read.origin);
  }
}

}  // namespace cr::server
