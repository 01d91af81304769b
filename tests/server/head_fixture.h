#pragma once

#include <absl/status/status.h>
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/base/limits.h"
#include "core/proto/data.pb.h"
#include "server/head/head.h"

namespace cr::server {

// Rows that move out of a lone head stay in its layers, so no test of it reads a disk.
class EmptyDisk final : public storage::Disk {
 public:
  void Write(storage::WriteBatch, std::function<void(const Status&)>) override { ADD_FAILURE(); }
  Status WriteNow(storage::WriteBatch) override { return Fail(Code::kInternal, "no disk"); }
  Status Scan(storage::Space, std::string_view, std::string_view, const Visitor&) override {
    return Ok();
  }
  bool LostWrites() const override { return false; }
};

// One head with no cluster around it. Its replica is the only member of its chain, and its disk
// holds a delta only when a test calls Commit, so the test decides when each write commits.
//
// The map has one arc, one table of one float a row that sums its pushes, and three sessions.
class HeadTest : public testing::Test, private Network, private replication::Host {
 protected:
  using Ticket = std::uint64_t;

  static constexpr TableId kTable{1};
  static constexpr SessionId kAlice{1};
  static constexpr SessionId kBob{2};
  static constexpr SessionId kCarol{3};
  static constexpr Key kKey = 7;

  HeadTest() {
    map_.version = MapVersion{1};
    map_.root.settings.arcs = 1;
    map_.tables[kTable].spec.name = "weights";
    for (const SessionId session : {kAlice, kBob, kCarol}) {
      map_.sessions[session].opened = map_.version;
      replies_.Open(ConnectionOf(session));
    }
    StartHead();
    FinishFetching();
  }

  static ConnectionId ConnectionOf(SessionId session) { return ConnectionId{Raw(session)}; }
  TableSpec& spec() { return map_.tables.at(kTable).spec; }

  // Makes the sessions the ranks of a started group that uses the table.
  GroupInfo& MakeGroup(Mode mode, const std::vector<SessionId>& ranks) {
    spec().mode = mode;
    GroupInfo& group = map_.groups[GroupId{1}];
    group.started = true;
    group.tables = {kTable};
    for (const SessionId session : ranks) {
      group.workers.push_back({session, group.size++});
      map_.sessions.at(session).group = GroupId{1};
    }
    return group;
  }

  void EndSession(SessionId session) {
    map_.sessions.erase(session);
    for (auto& [id, group] : map_.groups) {
      std::erase_if(group.workers, [&](const WorkerInfo& each) { return each.session == session; });
    }
    head_->OnMapChanged({&session, 1});
  }

  void DropTable() {
    map_.tables.erase(kTable);
    state_.OnTableChanged(kTable, map_);
    head_->OnMapChanged({});
  }

  // Returns a push of `value` to one row, whose predecessor is `sequence` - 1.
  Write Push(SessionId session, std::uint64_t sequence, float value, Key key = kKey) {
    struct Row {
      Key key;
      float value;
      TableRun run;
    };
    const auto row = std::make_shared<Row>(Row{key, value});
    row->run = {.table = kTable, .keys = Keys::List({&row->key, 1}), .values = {&row->value, 1}};
    return {{session, spec().mode == Mode::kSequential ? kTable : TableId{}, Sequence{sequence},
             Sequence{sequence - 1}},
            {.connection = ConnectionOf(session), .kind = Origin::Kind::kPush},
            map_.version,
            {&row->run, 1},
            row};
  }

  // In a table that is not sequential, the end over all keys is the common one.
  static Write Ending(Iteration iteration, Write write, KeyRange range = kAllKeys) {
    write.ends = {range, iteration, range == kAllKeys ? write.sequential_table : kTable};
    return write;
  }

  static Read Pull(SessionId session) {
    const auto run =
        std::make_shared<TableRun>(TableRun{.table = kTable, .keys = Keys::List({&kKey, 1})});
    Read read{{.worker = session},
              {.connection = ConnectionOf(session), .kind = Origin::Kind::kPull},
              {run.get(), 1},
              run};
    read.answer_bytes = sizeof(float);
    return read;
  }

  Read Needing(Iteration iteration, Read read, KeyRange range = kAllKeys) {
    read.clock.push_back({range, iteration + spec().delay, kTable});
    return read;
  }

  // These pass a slice to the head and end the turn.
  Ticket Send(Write write) {
    const Ticket ticket = Charge(write.origin);
    BindRuns(write.runs, state_, map_);
    head_->OnWrite(std::move(write));
    EndTurn();
    return ticket;
  }
  Ticket Send(Read read) {
    const Ticket ticket = Charge(read.origin);
    BindRuns(read.runs, state_, map_);
    head_->OnRead(std::move(read));
    EndTurn();
    return ticket;
  }

  // Returns "none" so far, "ack", a pulled value, a refusal's code, or an outcome as "RESEND".
  std::string AnswerTo(Ticket ticket) const {
    const auto found = answers_.find(ticket);
    return found == answers_.end() ? "none" : found->second;
  }

  // Commits everything, and returns the value of kKey.
  std::string CommittedValue() {
    const Ticket pull = Send(Pull(kAlice));
    Commit();
    return AnswerTo(pull);
  }

  void EndTurn() {
    head_->BeforeCut();
    replica_->EndTurn();
    head_->AfterCommit();
    replies_.Flush();
    reply_budget_.OnTurnEnd();
  }

  void Wait(Duration time) {
    for (Duration passed{}; passed < time; passed += kTickInterval) {
      head_->OnTick(kTickInterval);
      EndTurn();
    }
  }

  void CommitOneDelta() {
    replica_->OnHeld(Next(replica_->committed()));
    EndTurn();
  }
  void Commit() {
    EndTurn();
    while (replica_->committed() < replica_->Latest()) CommitOneDelta();
  }

  // Replaces the head with one that has only the committed deltas, and has yet to FinishFetching.
  void LoseHead() {
    head_->Resign();
    replies_.Flush();
    head_.reset();
    deltas_.resize(Raw(replica_->committed()));
    state_.Clear();
    for (const replication::Delta& delta : deltas_) EXPECT_TRUE(Apply(delta.body).ok());
    StartHead();
  }
  void FinishFetching() {
    epoch_ = Next(epoch_);
    replica_->Reconfigure({epoch_, {kSelf}}, kSelf.server, kSelf.incarnation, 1);
    EndTurn();
  }
  void FailOver() {
    LoseHead();
    FinishFetching();
  }

  ClusterMap map_;
  const Tuning tuning_{.held_bytes_max = 4 * kSliceBytes, .unread_bytes_max = 4000};
  ArcState state_{ArcId{}};
  ReplyBudget reply_budget_{*this, tuning_.unread_bytes_max};
  RequestCounters counters_{nullptr};
  Replies replies_{*this, map_, tuning_, reply_budget_, counters_};
  std::int64_t free_bytes_ = replication::kNoLimit;
  LaneMemory memory_{[this] { return free_bytes_; }};
  bool disk_full_ = false;
  EmptyDisk disk_;
  ColdReader cold_reader_{disk_};
  OverflowCounts overflowed_;
  std::set<ArcId> missing_pushes_;
  std::map<Ticket, SessionId> blockers_;  // Whom each slice was last said to wait for.
  std::optional<replication::Replica> replica_;
  std::optional<Head> head_;

 private:
  static constexpr Member kSelf{ServerId{1}, Incarnation{1}};
  static constexpr std::size_t kSliceBytes = 100;

  void StartHead() {
    const Position position = deltas_.empty() ? Position{} : deltas_.back().position;
    replica_.emplace(static_cast<Host&>(*this), position, position, true);
    state_.Track(Tracker::kDelta, true);
    head_.emplace(ArcId{}, state_, *replica_,
                  Head::Shared{map_, tuning_, replies_, counters_, memory_, overflowed_,
                               missing_pushes_, cold_reader_},
                  [] {});
  }

  Ticket Charge(Origin& origin) {
    origin.ticket = ++last_ticket_;
    origin.charge = kSliceBytes;
    EXPECT_EQ(replies_.Charge(origin), Admission::kAdmitted);
    return origin.ticket;
  }

  void Record(Ticket ticket, std::string answer) {
    EXPECT_TRUE(answers_.emplace(ticket, std::move(answer)).second) << "two answers to " << ticket;
  }

  void Send(ConnectionId, OutFrame frame) override {
    pb::Reply reply;
    ASSERT_TRUE(reply.ParseFromString(frame.header));
    for (const Ticket ticket : reply.acknowledged()) Record(ticket, "ack");
    const Bytes payload = Bytes::Join(frame.payload);
    ByteReader values(payload.span());
    for (const pb::Answer& answer : reply.answers()) {
      if (answer.outcome() == pb::Answer::WAITING) {
        blockers_[answer.ticket()] = SessionId{answer.blocker()};
      } else if (answer.outcome() == pb::Answer::DONE) {
        Record(answer.ticket(), fmt::format("{}", values.GetArray<float>(1)[0]));
      } else if (answer.outcome() == pb::Answer::REFUSED) {
        Record(answer.ticket(), absl::StatusCodeToString(static_cast<Code>(answer.code())));
      } else {
        Record(answer.ticket(), pb::Answer::Outcome_Name(answer.outcome()));
      }
    }
  }
  ConnectionId Connect(const Endpoint&) override { return {}; }
  void Close(ConnectionId) override {}
  std::size_t Backlog(ConnectionId) const override { return 0; }

  bool HasUncutChanges() const override { return state_.HasUncutChanges(); }
  Bytes TakeUncutChanges() override { return state_.TakeChanges(Tracker::kDelta); }
  Status Apply(const Bytes& body) override { return state_.Apply(body, map_); }
  bool Hold(const replication::Delta& delta) override {
    deltas_.push_back(delta);
    return false;
  }
  std::int64_t FreeBytes() const override { return free_bytes_; }
  // A lone member neither sends nor copies anything.
  void Send(ServerId, replication::Message) override {}
  void Wipe() override {}
  bool ReadyForPages() const override { return true; }
  void BeginCopy() override {}
  std::optional<Bytes> NextCopyPage() override { return std::nullopt; }
  bool BeginReplay(Position) override { return false; }
  std::vector<replication::Delta> NextMissedDeltas() override { return {}; }
  replication::Digest BeginDigest(std::uint64_t) override { return {}; }
  std::optional<std::uint64_t> FinishDigest(std::uint64_t) override { return 0; }
  bool DiskFull() const override { return disk_full_; }
  void OnCaughtUp(Epoch) override {}
  void OnVerified(std::uint64_t, std::span<const replication::Digest>) override {}

  Epoch epoch_{};
  std::vector<replication::Delta> deltas_;
  Ticket last_ticket_ = 0;
  std::map<Ticket, std::string> answers_;
};

}  // namespace cr::server
