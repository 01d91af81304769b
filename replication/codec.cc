#include "replication/codec.h"

#include <optional>

#include "core/base/checksum.h"
#include "core/proto/chain.pb.h"

namespace cr::replication {
namespace {

// These are wire values: never renumber them.
enum class Kind : std::uint32_t {
  kFetchRequest = 1,
  kProbeRequest = 2,
  kForwardedDelta = 3,
  kCopyBegin = 4,
  kCopyPage = 5,
  kCaughtUp = 6,
  kVerifyRequest = 7,
  kCommitted = 8,
  kReplayedDelta = 9,
  kFetchedDelta = 64,
  kFetchDone = 65,
  kProbeReply = 66,
  kAck = 67,
  kPageAck = 68,
  kVerifyReply = 69,
  kMarkRequest = 32,
  kMarkReply = 96,
};

// The fields that all kinds share on the wire.
struct Fields {
  Kind kind{};
  Position position;
  std::uint64_t number = 0;
  Bytes body;
  std::optional<std::uint64_t> checksum;  // Set if the body already has one.
};

Bytes EncodeDigests(std::span<const Digest> digests) {
  ByteWriter out;
  out.PutArray(digests);
  return out.Finish();
}

Fields FieldsOf(const FetchRequest& in) { return {Kind::kFetchRequest, in.after}; }
Fields FieldsOf(const FetchedDelta& in) {
  return {Kind::kFetchedDelta, in.delta.position, 0, in.delta.body, in.delta.checksum};
}
Fields FieldsOf(const FetchDone& in) { return {Kind::kFetchDone, in.member_position}; }
Fields FieldsOf(const ProbeRequest&) { return {Kind::kProbeRequest}; }
Fields FieldsOf(const ProbeReply& in) {
  return {Kind::kProbeReply, in.position, in.has_complete_state ? 1U : 0U};
}
Fields FieldsOf(const ForwardedDelta& in) {
  return {Kind::kForwardedDelta, in.delta.position, 0, in.delta.body, in.delta.checksum};
}
// Free memory counts down from kNoLimit, so that a chain with no limit spends no bytes on it.
Fields FieldsOf(const Ack& in) {
  return {Kind::kAck,
          {Epoch{in.disk_full ? 1U : 0U}, in.held_through},
          static_cast<std::uint64_t>(kNoLimit - in.free_bytes_min)};
}
Fields FieldsOf(const Committed& in) { return {Kind::kCommitted, in.position}; }
Fields FieldsOf(const CopyBegin& in) { return {Kind::kCopyBegin, in.start}; }
Fields FieldsOf(const CopyPage& in) { return {Kind::kCopyPage, {}, 0, in.body}; }
Fields FieldsOf(const ReplayedDelta& in) {
  return {Kind::kReplayedDelta, in.delta.position, in.ends_page ? 1U : 0U, in.delta.body,
          in.delta.checksum};
}
Fields FieldsOf(const PageAck&) { return {Kind::kPageAck}; }
Fields FieldsOf(const CaughtUp& in) { return {Kind::kCaughtUp, in.position}; }
Fields FieldsOf(const VerifyRequest& in) {
  return {Kind::kVerifyRequest, {}, in.id, EncodeDigests(in.digests)};
}
Fields FieldsOf(const VerifyReply& in) {
  return {Kind::kVerifyReply, {}, in.id, EncodeDigests(in.digests)};
}
Fields FieldsOf(const MarkRequest& in) {
  ByteWriter tables;
  tables.PutArray(std::span(in.tables));
  return {Kind::kMarkRequest, {Epoch{}, in.index}, in.number, tables.Finish()};
}
Fields FieldsOf(const MarkReply& in) { return {Kind::kMarkReply, {}, in.number}; }

// The padding reads as the id zero, which no table has.
std::vector<TableId> DecodeTables(const Bytes& body) {
  const auto ids = ByteReader(body.span()).GetArray<TableId>(body.size() / sizeof(TableId));
  std::vector<TableId> tables(ids.begin(), ids.end());
  std::erase(tables, TableId{});
  return tables;
}

template <typename RequestOrReply>
Result<Message> DecodeVerify(Epoch epoch, std::uint64_t id, const Bytes& body) {
  ByteReader in(body.span());
  const std::span<const Digest> digests = in.GetArray<Digest>(body.size() / sizeof(Digest));
  if (!in.done()) return Fail(Code::kInvalidArgument, "a list of digests is malformed");
  return Message{epoch, RequestOrReply{id, {digests.begin(), digests.end()}}};
}

}  // namespace

Bytes Encode(const Message& message, pb::ChainMessage& header) {
  Fields fields = std::visit([](const auto& in) { return FieldsOf(in); }, message.content);
  header.Clear();
  header.set_kind(Raw(fields.kind));
  header.set_epoch(Raw(message.epoch));
  header.set_birth(Raw(fields.position.birth));
  header.set_index(Raw(fields.position.index));
  header.set_number(fields.number);
  header.set_checksum(fields.checksum ? *fields.checksum : Checksum(fields.body.span()));
  return std::move(fields.body);
}

Result<Message> Decode(const pb::ChainMessage& header, Bytes body) {
  const Epoch epoch{header.epoch()};
  const Position position{Epoch{header.birth()}, DeltaIndex{header.index()}};
  const std::uint64_t number = header.number();
  const std::uint64_t checksum = header.checksum();
  if (Checksum(body.span()) != checksum) {
    return Fail(Code::kInvalidArgument, "the body of a chain message fails its checksum");
  }
  switch (Kind{header.kind()}) {
    case Kind::kFetchRequest:
      return Message{epoch, FetchRequest{position}};
    case Kind::kFetchedDelta:
      return Message{epoch, FetchedDelta{{position, std::move(body), checksum}}};
    case Kind::kFetchDone:
      return Message{epoch, FetchDone{position}};
    case Kind::kProbeRequest:
      return Message{epoch, ProbeRequest{}};
    case Kind::kProbeReply:
      return Message{epoch, ProbeReply{position, number != 0}};
    case Kind::kForwardedDelta:
      return Message{epoch, ForwardedDelta{{position, std::move(body), checksum}}};
    case Kind::kAck:
      if (number > INT64_MAX) {
        return Fail(Code::kInvalidArgument, "an acknowledgement's free memory is out of range");
      }
      return Message{epoch, Ack{position.index, kNoLimit - static_cast<std::int64_t>(number),
                                position.birth != Epoch{}}};
    case Kind::kCommitted:
      return Message{epoch, Committed{position}};
    case Kind::kCopyBegin:
      return Message{epoch, CopyBegin{position}};
    case Kind::kCopyPage:
      return Message{epoch, CopyPage{std::move(body)}};
    case Kind::kReplayedDelta:
      return Message{epoch, ReplayedDelta{{position, std::move(body), checksum}, number != 0}};
    case Kind::kPageAck:
      return Message{epoch, PageAck{}};
    case Kind::kCaughtUp:
      return Message{epoch, CaughtUp{position}};
    case Kind::kVerifyRequest:
      return DecodeVerify<VerifyRequest>(epoch, number, body);
    case Kind::kVerifyReply:
      return DecodeVerify<VerifyReply>(epoch, number, body);
    case Kind::kMarkRequest:
      return Message{epoch, MarkRequest{number, position.index, DecodeTables(body)}};
    case Kind::kMarkReply:
      return Message{epoch, MarkReply{number}};
  }
  return Fail(Code::kInvalidArgument, "no chain message is of kind {}", header.kind());
}

}  // namespace cr::replication
