#include "replication/codec.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "core/base/checksum.h"
#include "core/proto/chain.pb.h"

namespace cr::replication {
namespace {

using ::testing::HasSubstr;

// The header's kind, epoch, birth, index and number, and the size of the body.
std::string WireForm(const Message& message) {
  pb::ChainMessage header;
  const Bytes body = Encode(message, header);
  return fmt::format("{} {} {} {} {} {}", header.kind(), header.epoch(), header.birth(),
                     header.index(), header.number(), body.size());
}

TEST(ChainCodec, EveryMessageKeepsItsWireFormAndComesBackTheSame) {
  const Position position{Epoch{3}, DeltaIndex{4}};
  const Bytes body = Bytes::Copy("12345678");
  const std::vector<std::pair<Message::Content, std::string>> cases{
      {FetchRequest{position}, "1 9 3 4 0 0"},
      {ProbeRequest{}, "2 9 0 0 0 0"},
      {ForwardedDelta{{position, body, Checksum(body.span())}}, "3 9 3 4 0 8"},
      {CopyBegin{position}, "4 9 3 4 0 0"},
      {CopyPage{body}, "5 9 0 0 0 8"},
      {CaughtUp{position}, "6 9 3 4 0 0"},
      {VerifyRequest{5, {{1, 2, 3, 4}}}, "7 9 0 0 5 32"},
      {Committed{position}, "8 9 3 4 0 0"},
      {FetchedDelta{{position, body, Checksum(body.span())}}, "64 9 3 4 0 8"},
      {FetchDone{position}, "65 9 3 4 0 0"},
      {ProbeReply{position, false}, "66 9 3 4 0 0"},
      {ProbeReply{position, true}, "66 9 3 4 1 0"},
      {Ack{position.index, kNoLimit}, "67 9 0 4 0 0"},
      {Ack{position.index, -1}, "67 9 0 4 4611686018427387905 0"},
      {Ack{position.index, kNoLimit, true}, "67 9 1 4 0 0"},
      {ReplayedDelta{{position, body, Checksum(body.span())}, true}, "9 9 3 4 1 8"},
      {PageAck{}, "68 9 0 0 0 0"},
      {VerifyReply{5, {{1, 2, 3, 4}, {5, 6, 7, 8}}}, "69 9 0 0 5 64"},
      {MarkRequest{5, position.index, {TableId{7}, TableId{8}, TableId{9}}}, "32 9 0 4 5 16"},
      {MarkReply{5}, "96 9 0 0 5 0"},
  };
  std::set<std::size_t> types;
  for (const auto& [content, wire_form] : cases) {
    const Message message{Epoch{9}, content};
    EXPECT_EQ(WireForm(message), wire_form);
    pb::ChainMessage header;
    const Bytes sent = Encode(message, header);
    EXPECT_EQ(DirectionOf(message), header.kind() < 64 ? Direction::kDown : Direction::kUp);

    const Result<Message> decoded = Decode(header, sent);
    ASSERT_EQ(decoded.status(), Ok()) << wire_form;
    EXPECT_EQ(WireForm(*decoded), wire_form);
    EXPECT_EQ(Encode(*decoded, header).text(), sent.text());
    types.insert(content.index());
  }
  EXPECT_EQ(types.size(), std::variant_size_v<Message::Content>);
}

TEST(ChainCodec, ADeltaKeepsItsHeadsChecksumAndEveryBodyIsChecked) {
  const Bytes body = Bytes::Copy(std::string(sizeof(Digest), 'a'));
  const Delta delta{{}, body, Checksum(body.span())};
  pb::ChainMessage header;
  for (const Message::Content& content : std::vector<Message::Content>{
           ForwardedDelta{delta}, FetchedDelta{delta}, CopyPage{body}, VerifyReply{1, {{}}}}) {
    Encode({Epoch{1}, content}, header);
    EXPECT_THAT(MessageOf(Decode(header, Bytes::Copy(std::string(body.size(), 'b'))).status()),
                HasSubstr("fails its checksum"));
  }
  // A body that was damaged in a member's memory does not get a new checksum there.
  Encode({Epoch{1}, ForwardedDelta{{{}, body, 5}}}, header);
  EXPECT_EQ(header.checksum(), 5);
  Encode({Epoch{1}, ForwardedDelta{delta}}, header);
  EXPECT_EQ(std::get<ForwardedDelta>(Decode(header, body).value().content).delta.checksum,
            delta.checksum);
}

TEST(ChainCodec, RefusesWhatNoMemberSends) {
  const auto refusal = [](std::uint32_t kind, std::uint64_t number, std::size_t body_bytes) {
    pb::ChainMessage header;
    header.set_kind(kind);
    header.set_number(number);
    const Bytes body = Bytes::Copy(std::string(body_bytes, 'x'));
    header.set_checksum(Checksum(body.span()));
    return MessageOf(Decode(header, body).status());
  };
  for (const std::uint32_t kind : {0U, 10U, 63U, 70U, UINT32_MAX}) {
    EXPECT_THAT(refusal(kind, 0, 0), HasSubstr("no chain message is of kind"));
  }
  EXPECT_THAT(refusal(67, UINT64_MAX, 0), HasSubstr("out of range"));
  EXPECT_THAT(refusal(7, 0, 40), HasSubstr("malformed"));
  EXPECT_THAT(refusal(69, 0, 8), HasSubstr("malformed"));
}

}  // namespace
}  // namespace cr::replication
