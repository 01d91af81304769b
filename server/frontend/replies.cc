#include "server/frontend/replies.h"

#include <algorithm>

#include "core/base/limits.h"
#include "core/base/probe.h"
#include "core/filters/packed_answer.h"
#include "core/proto/data.pb.h"

namespace cr::server {
namespace {

constexpr std::size_t kRowBufferBytesMax = kPayloadBytesTarget + kPayloadBytesTarget / 2;
// However short memory is, a client may have this much in progress.
constexpr std::size_t kShareBytesMin = 128 * kKiB;

}  // namespace

struct Replies::Client {
  pb::Reply reply;  // This is reused, so that its answers stay allocated.
  std::vector<Bytes> payload;
  std::size_t payload_bytes = 0;
  std::array<std::size_t, 3> charged{};  // This is indexed by Quota.
  std::size_t reserved = 0;              // The answers in `reply` reserved this much.
  std::uint64_t pull_sent_back = 0;      // The highest ticket of a pull that was sent back.
  std::map<TableId, Lz4Backoff> lz4;

  int items() const { return reply.acknowledged_size() + reply.answers_size(); }
  void Attach(Bytes array) {
    payload_bytes += array.size();
    if (array.empty()) return;
    if (payload.empty() || !payload.back().Absorb(array)) payload.push_back(std::move(array));
  }
};

Replies::Replies(Network& network, const ClusterMap& map, const Tuning& tuning,
                 ReplyBudget& reply_budget, RequestCounters& counters)
    : network_(network),
      map_(map),
      reply_budget_(reply_budget),
      counters_(counters),
      held_bytes_max_(tuning.held_bytes_max),
      slot_bytes_max_(tuning.slot_bytes_max),
      kept_(tuning.kept_bytes_max),
      kept_pulls_(tuning.kept_pull_bytes_max) {}

Replies::~Replies() = default;

void Replies::Open(ConnectionId connection) { clients_[connection] = std::make_unique<Client>(); }

void Replies::Close(ConnectionId connection) {
  if (const auto client = clients_.extract(connection)) {
    for (std::size_t quota = 0; quota < charged_.size(); ++quota) {
      charged_[quota] -= client.mapped()->charged[quota];
    }
  }
  kept_.Drop(connection);
  kept_pulls_.Drop(connection);
}

bool Replies::IsOpen(ConnectionId connection) const { return clients_.contains(connection); }

Admission Replies::Charge(const Origin& origin) {
  std::size_t& held = clients_.at(origin.connection)->charged[Raw(Quota::kInProgress)];
  std::size_t& all_held = charged_[Raw(Quota::kInProgress)];
  const std::size_t held_before = held;
  held += origin.charge;
  all_held += origin.charge;
  // The slice itself is left out, or small slices would keep a large one out for ever.
  const auto within_share = [&] {
    return held_before < std::max<std::uint64_t>(kShareBytesMin, allowance_ / 2 / clients_.size());
  };
  const bool fits =
      held_before == 0 || (held <= held_bytes_max_ && (all_held <= allowance_ || within_share()));
  return fits ? Admission::kAdmitted : Admission::kRetryLater;
}

void Replies::ReduceCharge(Origin& origin, std::size_t bytes) {
  const std::size_t freed = origin.charge - std::min<std::size_t>(origin.charge, bytes);
  clients_.at(origin.connection)->charged[Raw(origin.quota)] -= freed;
  charged_[Raw(origin.quota)] -= freed;
  origin.charge -= freed;
}

Admission Replies::ReserveAnswer(Origin& origin, std::size_t bytes) {
  const Admission admission = reply_budget_.Reserve(origin.connection, bytes);
  if (admission == Admission::kAdmitted) origin.reserved = bytes;
  return admission;
}

void Replies::DiscardAndResend(Origin origin) {
  if (!IsOpen(origin.connection)) return;
  reply_budget_.Release(origin.connection, std::exchange(origin.reserved, 0));
  Resend(origin);
}

Admission Replies::MoveCharge(Origin& origin, Quota to) {
  auto& charged = clients_.at(origin.connection)->charged;
  const std::size_t bytes_max = to == Quota::kSequentialSlots ? slot_bytes_max_ : held_bytes_max_;
  if (charged[Raw(to)] > 0 && charged[Raw(to)] + origin.charge > bytes_max) {
    return Admission::kRetryLater;
  }
  for (auto* sums : {&charged, &charged_}) {
    (*sums)[Raw(origin.quota)] -= origin.charge;
    (*sums)[Raw(to)] += origin.charge;
  }
  origin.quota = to;
  return Admission::kAdmitted;
}

Replies::Client* Replies::BeginAnswer(const Origin& origin) {
  const auto found = clients_.find(origin.connection);
  if (found == clients_.end()) return nullptr;
  Client& client = *found->second;
  std::size_t& charged = client.charged[Raw(origin.quota)];
  CR_CHECK(charged >= origin.charge);
  charged -= origin.charge;
  charged_[Raw(origin.quota)] -= origin.charge;
  if (client.items() == 0) {
    unflushed_.push_back(origin.connection);
  } else if (client.items() >= kItemsPerFrameMax || client.payload_bytes >= kPayloadBytesTarget) {
    Send(origin.connection, client);
  }
  client.reserved += origin.reserved;
  return &client;
}

pb::Answer* Replies::AddAnswer(const Origin& origin, int outcome) {
  Client* client = BeginAnswer(origin);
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
  counters_.OnFinished(outcome.origin, outcome.refusal);
  if (!outcome.refusal.ok()) {
    if (pb::Answer* answer = AddAnswer(outcome.origin, pb::Answer::REFUSED)) {
      answer->set_code(static_cast<std::uint32_t>(outcome.refusal.code()));
      answer->set_message(MessageOf(outcome.refusal));
    }
    return;
  }
  Client* client = BeginAnswer(outcome.origin);
  if (client == nullptr) return;
  if (!outcome.read) {
    client->reply.add_acknowledged(outcome.origin.ticket);
    return;
  }
  pb::Answer& answer = *client->reply.add_answers();
  answer.set_ticket(outcome.origin.ticket);
  answer.set_clock(outcome.staleness);
  if (outcome.filter.table != TableId{} && map_.Find(outcome.filter.table) != nullptr) {
    return AddFiltered(*client, outcome, answer);
  }
  answer.set_payload_bytes(static_cast<std::uint32_t>(outcome.payload.size()));
  answer.set_rows(outcome.rows);
  answer.set_resume_at(outcome.resume_at);
  answer.set_table(Raw(outcome.table));
  answer.set_width(outcome.width);
  answer.set_restart(outcome.restart);
  client->Attach(std::move(outcome.payload));
}

// An answer is filtered only once it has committed. The cached rows must be those that the client
// has seen, or later answers would be differences from rows that it never got.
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
  if (AddAnswer(origin, pb::Answer::RESEND) != nullptr) ++counters_.counts().resends;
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

Replies::ExpectedRows::ExpectedRows(Replies& replies, ConnectionId connection, std::size_t bytes)
    : replies_(replies) {
  // A stalled client's answers get a buffer each, or a few unread bytes would pin a large one.
  if (!replies.reply_budget_.IsStalling(connection)) replies.expected_ = {connection, bytes};
}

Replies::RowBuffer Replies::AllocateRows(ConnectionId connection, std::size_t floats,
                                         bool filtered) {
  const std::size_t size = Padded(floats * sizeof(float));
  if (size == 0) return {};
  Expected alone{connection, size, filtered ? Buffer(size) : Buffer()};
  Expected& from = !filtered && connection == expected_.connection && size <= expected_.bytes_left
                       ? expected_
                       : alone;
  if (size > from.buffer.size() - from.used) {
    from.buffer = network_.AllocatePayload(
        connection, std::max(size, std::min(from.bytes_left, kRowBufferBytesMax)));
    from.used = 0;
  }
  from.bytes_left -= size;
  const std::size_t offset = std::exchange(from.used, from.used + size);
  std::byte* const start = from.buffer.data() + offset;
  if (size > floats * sizeof(float)) std::memset(start + size - sizeof(float), 0, sizeof(float));
  return {reinterpret_cast<float*>(start), from.buffer.Share(offset, size)};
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
  reply_budget_.Release(connection, std::exchange(client.reserved, 0));
  reply_budget_.OnSent(connection, frame.header.size() + std::exchange(client.payload_bytes, 0));
  network_.Send(connection, std::move(frame));
  client.reply.Clear();
}

}  // namespace cr::server
