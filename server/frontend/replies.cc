#include "server/frontend/replies.h"

#include <algorithm>

#include "core/base/limits.h"
#include "core/base/probe.h"
#include "core/filters/packed_answer.h"
#include "core/proto/data.pb.h"

namespace cr::server {
namespace {

constexpr std::size_t kRoomBytes = 256 * kKiB;

}  // namespace

struct Replies::Client {
  pb::Reply reply;  // Cleared and used again, which keeps its answers allocated.
  std::vector<Bytes> payload;
  std::size_t payload_bytes = 0;
  std::array<std::size_t, 3> charged{};  // By Account.
  std::size_t reserved = 0;              // For the answers in `reply`.
  std::uint64_t pull_sent_back = 0;      // The highest ticket of a pull that is to be sent again.
  std::map<TableId, Lz4Backoff> lz4;

  int items() const { return reply.acknowledged_size() + reply.answers_size(); }
  void Attach(Bytes array) {
    payload_bytes += array.size();
    if (array.empty()) return;
    if (payload.empty() || !payload.back().Absorb(array)) payload.push_back(std::move(array));
  }
};

Replies::Replies(Network& network, const ClusterMap& map, const Tuning& tuning, Unread& unread,
                 Meter& meter)
    : network_(network),
      map_(map),
      unread_(unread),
      meter_(meter),
      held_bytes_max_(tuning.held_bytes_max),
      slot_bytes_max_(tuning.slot_bytes_max),
      kept_(tuning.kept_bytes_max) {}

Replies::~Replies() = default;

void Replies::Open(ConnectionId connection) { clients_[connection] = std::make_unique<Client>(); }

void Replies::Close(ConnectionId connection) {
  clients_.erase(connection);
  kept_.Drop(connection);
}

bool Replies::IsOpen(ConnectionId connection) const { return clients_.contains(connection); }

bool Replies::Admit(const Origin& origin) {
  std::size_t& held = clients_.at(origin.connection)->charged[Raw(Account::kHeld)];
  const bool room = held == 0 || held + origin.charge <= held_bytes_max_;
  held += origin.charge;
  return room;
}

bool Replies::Reserve(Origin& origin, std::size_t bytes) {
  if (!unread_.Reserve(origin.connection, bytes)) return false;
  origin.reserved = bytes;
  return true;
}

void Replies::Recall(Origin origin) {
  if (!IsOpen(origin.connection)) return;
  unread_.Release(origin.connection, std::exchange(origin.reserved, 0));
  Resend(origin);
}

bool Replies::Move(Origin& origin, Account to) {
  auto& charged = clients_.at(origin.connection)->charged;
  const std::size_t bytes_max = to == Account::kSlots ? slot_bytes_max_ : held_bytes_max_;
  if (charged[Raw(to)] > 0 && charged[Raw(to)] + origin.charge > bytes_max) return false;
  charged[Raw(std::exchange(origin.account, to))] -= origin.charge;
  charged[Raw(to)] += origin.charge;
  return true;
}

Replies::Client* Replies::Answering(const Origin& origin) {
  const auto found = clients_.find(origin.connection);
  if (found == clients_.end()) return nullptr;
  Client& client = *found->second;
  std::size_t& account = client.charged[Raw(origin.account)];
  CR_CHECK(account >= origin.charge);
  account -= origin.charge;
  if (client.items() == 0) {
    unflushed_.push_back(origin.connection);
  } else if (client.items() >= kItemsPerFrameMax || client.payload_bytes >= kPayloadBytesTarget) {
    Send(origin.connection, client);
  }
  client.reserved += origin.reserved;
  return &client;
}

pb::Answer* Replies::AddAnswer(const Origin& origin, int outcome) {
  Client* client = Answering(origin);
  if (client == nullptr) return nullptr;
  pb::Answer* answer = client->reply.add_answers();
  if (origin.kind == Origin::Kind::kPull && outcome != pb::Answer::REFUSED) {
    client->pull_sent_back = std::max(client->pull_sent_back, origin.ticket);
  }
  answer->set_ticket(origin.ticket);
  answer->set_outcome(static_cast<pb::Answer::Outcome>(outcome));
  return answer;
}

void Replies::Finish(Outcome outcome) {
  meter_.OnFinished(outcome.origin, outcome.refusal);
  if (!outcome.refusal.ok()) {
    if (pb::Answer* answer = AddAnswer(outcome.origin, pb::Answer::REFUSED)) {
      answer->set_code(static_cast<std::uint32_t>(outcome.refusal.code()));
      answer->set_message(MessageOf(outcome.refusal));
    }
    return;
  }
  Client* client = Answering(outcome.origin);
  if (client == nullptr) return;
  if (!outcome.read) {
    client->reply.add_acknowledged(outcome.origin.ticket);
    return;
  }
  pb::Answer& answer = *client->reply.add_answers();
  answer.set_ticket(outcome.origin.ticket);
  answer.set_clock(outcome.clock);
  if (outcome.filter.table != TableId{} && map_.Find(outcome.filter.table) != nullptr) {
    return AddFiltered(*client, outcome, answer);
  }
  answer.set_payload_bytes(static_cast<std::uint32_t>(outcome.payload.size()));
  answer.set_rows(outcome.rows);
  answer.set_table(Raw(outcome.table));
  answer.set_width(outcome.width);
  answer.set_restart(outcome.restart);
  client->Attach(std::move(outcome.payload));
}

// Not before the rows have committed, so that what is kept of them is what the client has seen.
void Replies::AddFiltered(Client& client, const Outcome& outcome, pb::Answer& answer) {
  const AnswerFilter& filter = outcome.filter;
  const ConnectionId connection = outcome.origin.connection;
  const TableSpec& spec = *map_.Find(filter.table);
  const std::size_t count = std::size_t{outcome.rows} * spec.dim;
  FilterSpec filters = spec.filters;
  if (filter.exact) filters.pull = Precision::kFp32;

  std::span<const float> before;
  if (filter.kept_rows != 0 && !filter.exact) {
    const KeptArrays::Entry* entry = kept_.Find(connection, filter.kept_rows);
    if (entry != nullptr && entry->bytes.size() == count * sizeof(float)) {
      before = {reinterpret_cast<const float*>(entry->bytes.data()), count};
    }
  }
  PackedAnswer packed = PackAnswer(outcome.payload, count, filters, client.lz4[filter.table],
                                   before, filter.keep_rows != 0);
  if (filter.keep_rows != 0) kept_.Put({connection, filter.keep_rows, std::move(packed.seen)});
  answer.set_packed_changes(packed.changes.packed_bytes);
  answer.set_packed_values(packed.values.packed_bytes);
  answer.set_payload_bytes(
      static_cast<std::uint32_t>(packed.changes.bytes.size() + packed.values.bytes.size()));
  client.Attach(std::move(packed.changes.bytes));
  client.Attach(std::move(packed.values.bytes));
}

void Replies::NotHead(const Origin& origin) {
  Reached(Probe::kSliceToFormerHead);
  AddAnswer(origin, pb::Answer::NOT_HEAD);
}

void Replies::Resend(const Origin& origin) {
  if (AddAnswer(origin, pb::Answer::RESEND) != nullptr) ++meter_.counts().resends;
}

void Replies::BehindPull(const Origin& origin) { AddAnswer(origin, pb::Answer::BEHIND_PULL); }

bool Replies::MayHaveSentBack(ConnectionId connection, std::uint64_t ticket) const {
  const auto found = clients_.find(connection);
  return found == clients_.end() || ticket <= found->second->pull_sent_back;
}

void Replies::KeysUnknown(const Origin& origin) {
  Reached(Probe::kKeyListMissed);
  AddAnswer(origin, pb::Answer::KEYS_UNKNOWN);
}

void Replies::Verified(const Origin& origin, std::span<const replication::Digest> digests) {
  pb::Answer* answer = AddAnswer(origin, pb::Answer::DONE);
  if (answer == nullptr) return;
  for (const replication::Digest& digest : digests) {
    pb::Digest& added = *answer->add_digests();
    added.set_server(static_cast<std::uint32_t>(digest.server));
    added.set_index(digest.index);
    added.set_digest(digest.contents);
    added.set_tables(digest.tables);
  }
}

void Replies::Waiting(const Origin& origin, const Blocker& blocker) {
  if (pb::Answer* answer = AddAnswer({origin.connection, origin.ticket}, pb::Answer::WAITING)) {
    answer->set_blocker(Raw(blocker.session));
    answer->set_clock(blocker.clock);
  }
}

Replies::Space Replies::MakeSpace(ConnectionId connection, std::size_t floats) {
  const std::size_t size = Padded(floats * sizeof(float));
  if (size == 0) return {};
  Buffer own;
  std::size_t offset = 0;
  // A few bytes that are never read must not pin a whole room.
  if (size > kRoomBytes / 4 || unread_.Stalling(connection)) {
    own = Buffer(size);
  } else {
    if (size > room_.size() - room_used_) {
      room_ = Buffer(kRoomBytes);
      room_used_ = 0;
    }
    offset = std::exchange(room_used_, room_used_ + size);
  }
  const Buffer& buffer = own.size() > 0 ? own : room_;
  std::memset(buffer.data() + offset + size - kAlignment, 0, kAlignment);
  return {reinterpret_cast<float*>(buffer.data() + offset), buffer.Share(offset, size)};
}

void Replies::Flush() {
  for (const ConnectionId connection : unflushed_) {
    const auto found = clients_.find(connection);
    if (found != clients_.end()) Send(connection, *found->second);
  }
  unflushed_.clear();
}

void Replies::Send(ConnectionId connection, Client& client) {
  OutFrame frame =
      MakeFrame(FrameType::kReply, map_.version, client.reply, std::exchange(client.payload, {}));
  unread_.Release(connection, std::exchange(client.reserved, 0));
  unread_.OnSent(connection, frame.header.size() + std::exchange(client.payload_bytes, 0));
  network_.Send(connection, std::move(frame));
  client.reply.Clear();
}

}  // namespace cr::server
