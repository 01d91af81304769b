#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <string>

#include "replication/replica.h"

namespace cr::replication {

using Rows = std::map<char, char>;

// A replica with a host in memory. A body is text in which each pair of characters is a row's key
// and value, and a page holds one row.
class FakeServer final : public Host {
 public:
  struct Sent {
    ServerId to;
    Message message;
  };

  explicit FakeServer(std::uint32_t number) : id{number} {}

  // Applies a push as a head does. No delta is cut before the turn ends.
  void Push(char key, char value) {
    rows[key] = value;
    uncut += {key, value};
  }
  // The disk finishes every write that it was given.
  void FinishWrites() { replica.OnHeld(replica.position().index); }

  // The messages of one type that wait in the outbox.
  template <typename Content>
  std::vector<Content> Waiting() const {
    std::vector<Content> found;
    for (const Sent& sent : outbox) {
      if (const auto* content = std::get_if<Content>(&sent.message.content)) {
        found.push_back(*content);
      }
    }
    return found;
  }

  const ServerId id;
  Replica replica{*this, {}, {}, /*has_complete_state=*/true};
  Rows rows;
  std::string uncut;
  std::deque<Sent> outbox;

  // A test sets these.
  bool slow_disk = false;
  bool disk_full = false;
  bool keeps_missed = false;
  std::optional<std::uint64_t> disk_digest = 0;
  bool old_copy_in_memory = false;
  std::int64_t free_bytes = kNoLimit;

  // These record what the replica told its host.
  int wipes = 0;
  std::optional<Epoch> caught_up_in;
  std::map<std::uint64_t, std::vector<Digest>> verified;

 private:
  bool HasUncutChanges() const override { return !uncut.empty(); }
  Bytes TakeUncutChanges() override { return Bytes::Copy(std::exchange(uncut, {})); }
  Status Apply(const Bytes& body) override {
    const std::string_view text = body.text();
    if (text.size() % 2 != 0) return Fail(Code::kDataLoss, "a body is malformed");
    for (std::size_t i = 0; i < text.size(); i += 2) rows[text[i]] = text[i + 1];
    return Ok();
  }
  void Wipe() override {
    rows.clear();
    ++wipes;
  }
  bool ReadyForPages() const override { return !old_copy_in_memory; }
  void BeginCopy() override { copied_through_ = 0; }
  std::optional<Bytes> NextCopyPage() override {
    const auto row = rows.upper_bound(copied_through_);
    if (row == rows.end()) return std::nullopt;
    copied_through_ = row->first;
    return Bytes::Copy(std::string{row->first, row->second});
  }
  bool BeginReplay(Position position) override {
    replayed_ = position.index;
    return keeps_missed;
  }
  std::vector<Delta> NextMissedDeltas() override {
    if (!keeps_missed) return {};
    replayed_ = Next(replayed_);
    return {history_.at(replayed_)};
  }
  Digest BeginDigest(std::uint64_t) override { return {.contents = rows.size()}; }
  std::optional<std::uint64_t> FinishDigest(std::uint64_t) override { return disk_digest; }
  bool DiskFull() const override { return disk_full; }
  std::int64_t FreeBytes() const override { return free_bytes; }
  void Send(ServerId to, Message message) override { outbox.push_back({to, std::move(message)}); }
  bool Hold(const Delta& delta) override {
    history_[delta.position.index] = delta;
    return !slow_disk;
  }
  void OnCaughtUp(Epoch epoch) override { caught_up_in = epoch; }
  void OnVerified(std::uint64_t request, std::span<const Digest> digests) override {
    verified[request].assign(digests.begin(), digests.end());
  }

  char copied_through_ = 0;
  std::map<DeltaIndex, Delta> history_;
  DeltaIndex replayed_{};
};

// Four servers, whose messages arrive only when a test says so.
class ScriptedChain : public ::testing::Test {
 protected:
  using Servers = std::initializer_list<FakeServer*>;

  // Gives all servers a new epoch of the chain.
  void NewEpoch(Servers in_sync, Servers joiners = {}) {
    Chain chain{.epoch = epoch = Next(epoch)};
    for (const FakeServer* server : in_sync) chain.members.push_back({server->id, {}, true});
    for (const FakeServer* server : joiners) chain.members.push_back({server->id, {}, false});
    for (FakeServer* server : servers_) {
      server->replica.Reconfigure(chain, server->id, {}, min_copies);
    }
  }
  void Start(Servers in_sync, Servers joiners = {}) {
    NewEpoch(in_sync, joiners);
    Settle();
  }

  // Delivers what waits on one link, and ends the receiver's turn. Returns whether anything waited.
  bool Deliver(FakeServer& from, FakeServer& to) {
    bool any = false;
    for (FakeServer::Sent& sent : std::exchange(from.outbox, {})) {
      if (sent.to == to.id) {
        EXPECT_EQ(to.replica.OnMessage(from.id, std::move(sent.message)), Ok());
        any = true;
      } else {
        from.outbox.push_back(std::move(sent));
      }
    }
    to.replica.EndTurn();
    return any;
  }
  // Ends turns and delivers on every link that is not blocked, until nothing is left to deliver.
  void Settle() {
    for (FakeServer* server : servers_) server->replica.EndTurn();
    for (bool any = true; std::exchange(any, false);) {
      for (FakeServer* from : servers_) {
        for (FakeServer* to : servers_) {
          if (!blocked_.contains({from, to})) any = Deliver(*from, *to) || any;
        }
      }
    }
  }
  void Block(FakeServer& from, FakeServer& to) { blocked_.insert({&from, &to}); }
  void UnblockAll() { blocked_.clear(); }
  // The connection that `from` made breaks, and loses the messages in flight in both directions.
  static void ResetLink(FakeServer& from, FakeServer& to) {
    std::erase_if(from.outbox, [&](const FakeServer::Sent& sent) { return sent.to == to.id; });
    std::erase_if(to.outbox, [&](const FakeServer::Sent& sent) { return sent.to == from.id; });
    from.replica.OnLinkReset(to.id);
  }

  void Push(FakeServer& head, char key, char value) {
    head.Push(key, value);
    Settle();
  }
  // Feeds a joiner until its copy is over or its credit runs out.
  void Feed(FakeServer& source) {
    while (source.replica.CanFeed()) {
      source.replica.Feed();
      Settle();
    }
  }
  // Hands `to` a message that `from` never sent.
  Status Forge(const FakeServer& from, FakeServer& to, Message::Content content) {
    return to.replica.OnMessage(from.id, {epoch, std::move(content)});
  }

  FakeServer a{1};
  FakeServer b{2};
  FakeServer c{3};
  FakeServer d{4};
  Epoch epoch{};
  std::uint32_t min_copies = 1;

 private:
  const std::vector<FakeServer*> servers_{&a, &b, &c, &d};
  std::set<std::pair<FakeServer*, FakeServer*>> blocked_;
};

}  // namespace cr::replication
