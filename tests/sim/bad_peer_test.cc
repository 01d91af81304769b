// What a server and a manager do with frames that no honest peer sends.

#include <cmath>
#include <numeric>

#include "core/filters/packing.h"
#include "core/proto/common.pb.h"
#include "core/proto/data.pb.h"
#include "server/head/full_rows.h"
#include "tests/sim/chain_frames.h"
#include "tests/sim/scenario.h"
#include "tests/sim/workload.h"

namespace cr::sim {
namespace {

using ::testing::HasSubstr;

// A peer that sends whatever it is given, and keeps what comes back.
class RawPeer final : public Node {
 public:
  RawPeer(World& world, const std::string& address)
      : process_(std::make_shared<Process>(world, world.AddMachine())) {
    process_->Start(*this);
    connection_ = process_->Connect({address});
  }
  ~RawPeer() override { process_->Kill(); }

  void Send(OutFrame frame) { process_->Send(connection_, std::move(frame)); }

  void OnAccepted(ConnectionId) override {}
  void OnFrame(ConnectionId, Frame frame) override { received.push_back(std::move(frame)); }
  void OnClosed(ConnectionId, const Status&) override { closed = true; }
  void OnTick(Duration) override {}
  void OnTurnEnd() override {}

  std::vector<Frame> received;
  bool closed = false;

 private:
  std::shared_ptr<Process> process_;
  ConnectionId connection_{};
};

class BadPeer : public Scenario {
 protected:
  // The head's answer to one slice, as the session of client(): its refusal or goodbye, or "ok".
  std::string Offer(const pb::PushSlice& slice, const std::vector<Key>& keys,
                    const std::vector<float>& values) {
    ByteWriter payload;
    payload.PutArray<Key>(keys);
    payload.PutArray<float>(values);
    return Offer(slice, payload.Finish());
  }

  OutFrame Hello() {
    pb::Hello hello;
    hello.set_cluster(Raw(cluster().map().cluster));
    hello.set_run(cluster().map().run());
    return MakeFrame(FrameType::kHello, cluster().map().version, hello);
  }

  std::string Offer(pb::PushSlice slice, const Bytes& payload) {
    RawPeer peer(world(), a().address());
    peer.Send(Hello());

    slice.set_session(Raw(client().node().plain().id()));
    slice.set_previous(sequence_);
    slice.set_sequence(sequence_ + 1);
    pb::Push push = ForTable<pb::Push>();
    *push.add_slices() = slice;
    peer.Send(MakeFrame(FrameType::kPush, cluster().map().version, push, {payload}));
    cluster().Await([&] { return !peer.received.empty(); }, "an answer");

    pb::Goodbye goodbye;
    if (peer.received[0].type == FrameType::kGoodbye && ParseHeader(peer.received[0], goodbye))
      return goodbye.message();
    pb::Reply reply;
    EXPECT_TRUE(ParseHeader(peer.received[0], reply));
    if (reply.answers_size() == 1 && reply.answers(0).outcome() == pb::Answer::KEYS_UNKNOWN)
      return "keys unknown";
    ++sequence_;
    return reply.acknowledged_size() == 1 ? "ok" : reply.answers(0).message();
  }

  // A frame that lists the table.
  template <typename Message>
  Message ForTable() {
    Message frame;
    frame.add_tables(Raw(table()));
    frame.add_tables(1);
    return frame;
  }

  template <typename Slice = pb::PushSlice>
  static Slice Rows(std::uint32_t count) {
    Slice slice;
    slice.add_runs(0);
    slice.add_runs(count);
    return slice;
  }

 private:
  std::uint64_t sequence_ = 1;  // Begin has used the first.
};

TEST_F(BadPeer, ServerChecksAgainThatWeightsFitTheDtype) {
  Begin({}, {.dtype = Precision::kFp16});
  pb::PushSlice slice = Rows(2);
  slice.set_kind(pb::PushSlice::SET);
  EXPECT_THAT(Offer(slice, {kKey, 5}, {1, 70'000}), HasSubstr("key 5 is beyond 65504"));
}

TEST_F(BadPeer, ServerChecksValuesKeysAndLengthsAgain) {
  Begin({}, {.dense_size = 10});
  EXPECT_THAT(Offer(Rows(2), {kKey, 5}, {1, NAN}), HasSubstr("key 5 of table"));
  EXPECT_THAT(Offer(Rows(1), {kKey}, {-INFINITY}), HasSubstr("not finite"));
  EXPECT_THAT(Offer(Rows(2), {kKey, 10}, {1, 1}), HasSubstr("of size 10"));
  EXPECT_THAT(Offer(Rows(3), {kKey, 5, 6}, {1}), HasSubstr("wrong length"));
  EXPECT_THAT(Offer(Rows(1), {kKey}, {1, 1, 1}), HasSubstr("wrong length"));
  pb::PushSlice wraps = Rows(2);
  wraps.set_consecutive(true);
  wraps.set_first_key(kKeyMax);
  EXPECT_THAT(Offer(wraps, {}, {1, 1}), HasSubstr("of size 10"));
  pb::PushSlice vast = Rows(1U << 30);
  vast.set_consecutive(true);
  vast.set_kind(pb::PushSlice::ERASE);
  EXPECT_THAT(Offer(vast, {}, {}), HasSubstr("of size 10"));
  EXPECT_EQ(Value(), 0);

  EXPECT_EQ(Offer(Rows(1), {kKey}, {2}), "ok");
  EXPECT_EQ(Value(), 2);
}

TEST_F(BadPeer, ServerChecksRunsAgainstTheFramesTables) {
  Begin({}, {.dim = 1});
  pb::PushSlice unlisted = Rows(1);
  unlisted.set_runs(0, 1);
  EXPECT_THAT(Offer(unlisted, {kKey}, {1}), HasSubstr("malformed push"));
  pb::PushSlice odd = Rows(1);
  odd.add_runs(0);
  EXPECT_THAT(Offer(odd, {kKey}, {1}), HasSubstr("malformed push"));
  pb::PushSlice sequential = Rows(1);
  sequential.set_sequential_table(Raw(table()));
  EXPECT_THAT(Offer(sequential, {kKey}, {1}), HasSubstr("wrong sequence"));
  pb::PushSlice countless = Rows(0);
  for (std::size_t i = 0; i < 2 * kRunsPerFrameMax; ++i) countless.add_runs(0);
  EXPECT_THAT(Offer(countless, {}, {}), HasSubstr("malformed push"));
  pb::PushSlice never_pulled = Rows(1);
  never_pulled.set_keys_of_pull(1);
  EXPECT_EQ(Offer(never_pulled, {}, {1}), "keys unknown");
  EXPECT_EQ(Value(), 0);
}

TEST_F(BadPeer, ServerChecksPackedArraysAndWhatTheyHold) {
  Begin({}, {.dense_size = 100'000'000, .filters = {.zeros = true}});
  const auto offer = [&](std::uint32_t rows, float value, std::uint32_t cut = 0) {
    ByteWriter values;
    const std::span<float> floats = values.Extend<float>(rows);
    std::ranges::fill(floats, 0);
    floats[kKey] = value;
    const WireArray packed = PackValues(values.Finish(), rows, Precision::kFp32, {.zeros = true});
    pb::PushSlice slice = Rows(rows);
    slice.set_consecutive(true);
    slice.set_packed_values(packed.packed_bytes - cut);
    return Offer(slice, packed.bytes);
  };
  EXPECT_THAT(offer(64, NAN), HasSubstr("not finite"));
  EXPECT_THAT(offer(64, 1, 1), HasSubstr("malformed packed array"));
  // A few bytes that would come to more than a frame may hold.
  EXPECT_THAT(offer(kPayloadBytesMax / sizeof(float) + 1, 1), HasSubstr("malformed packed array"));
  pb::PushSlice garbled = Rows(2);
  garbled.set_packed_keys(8);
  EXPECT_THAT(Offer(garbled, {kKeyMax}, {1, 1}), HasSubstr("malformed packed array"));
  garbled.set_packed_keys(1 << 30);
  EXPECT_THAT(Offer(garbled, {kKeyMax}, {1, 1}), HasSubstr("wrong length"));
  EXPECT_EQ(Value(), 0);

  EXPECT_EQ(offer(64, 2), "ok");
  EXPECT_EQ(Value(), 2);
}

TEST_F(BadPeer, OnePullFrameGetsOnlyAFramesWorthOfRows) {
  constexpr std::uint32_t kRows = kPayloadBytesMax / 8 / sizeof(float);
  Begin({}, {.dense_size = 100'000'000, .filters = {.zeros = true}});
  RawPeer peer(world(), a().address());
  peer.Send(Hello());
  pb::Pull pull = ForTable<pb::Pull>();
  for (int ticket = 1; ticket <= 20; ++ticket) {
    pb::PullSlice& slice = *pull.add_slices() = Rows<pb::PullSlice>(kRows);
    slice.set_ticket(ticket);
    slice.set_consecutive(true);
  }
  peer.Send(MakeFrame(FrameType::kPull, cluster().map().version, pull));
  cluster().Await([&] { return !peer.received.empty(); }, "an answer");

  pb::Reply reply;
  ASSERT_TRUE(ParseHeader(peer.received[0], reply));
  ASSERT_EQ(reply.answers_size(), 20);
  for (const pb::Answer& answer : reply.answers()) {
    EXPECT_EQ(answer.outcome(), answer.ticket() <= 8 ? pb::Answer::DONE : pb::Answer::RESEND);
  }
}

TEST_F(BadPeer, ErasedRunIsNoLongerThanOneThatCouldBeSet) {
  Begin({}, {.dense_size = std::uint64_t{1} << 32});
  EXPECT_EQ(Offer(Rows(1), {kKey}, {2}), "ok");
  pb::PushSlice erase = Rows(UINT32_MAX);
  erase.set_kind(pb::PushSlice::ERASE);
  erase.set_consecutive(true);
  EXPECT_THAT(Offer(erase, Bytes()), HasSubstr("too long for one slice"));
  EXPECT_EQ(Value(), 2);
  erase.set_runs(1, kPayloadBytesMax / sizeof(Key));
  EXPECT_EQ(Offer(erase, Bytes()), "ok");
  EXPECT_EQ(Value(), 0);
}

// As for one slice of an erase during a capture. Room for every key would be 256 GiB.
TEST(FullRows, TakeRoomOnlyForRowsThatExist) {
  const auto rows = server::Rows::Create({.dim = kDimMax}, Ring(1), {});
  const std::vector<float> row(kDimMax, 3);
  std::vector<Key> keys(65536);
  std::iota(keys.begin(), keys.end(), 0);
  rows->Set(Keys::List({&keys[7], 1}), row.data());
  const auto copy = server::FullRows::Of(*rows, Keys::List(keys));
  EXPECT_EQ(copy.keys, std::vector<Key>{7});
  EXPECT_TRUE(copy.floats == row);
  EXPECT_EQ(copy.absent.size(), keys.size() - 1);
}

TEST_F(BadPeer, ReadersReadsAreNeverParked) {
  Begin({}, {.mode = Mode::kBounded});
  const Worker member = JoinGroup(1)[0];
  RawPeer reader(world(), a().address());
  world().tap = [&](Machine, Machine to, Frame& frame) {
    frame.read_only =
        to == a().machine && (frame.type == FrameType::kPull || frame.type == FrameType::kQuery);
  };
  reader.Send(Hello());
  pb::Pull pull = ForTable<pb::Pull>();
  pb::PullSlice& slice = *pull.add_slices() = Rows<pb::PullSlice>(0);
  slice.set_worker(Raw(member.worker->id()));
  slice.add_clock()->set_iteration(1000);
  slice.add_after(Raw(member.worker->id()));
  slice.add_after(1000);
  reader.Send(MakeFrame(FrameType::kPull, cluster().map().version, pull));
  pb::Query query;
  query.mutable_scan()->set_table(Raw(table()));
  *query.mutable_scan()->mutable_after() = slice.after();
  reader.Send(MakeFrame(FrameType::kQuery, cluster().map().version, query));
  Settle();

  pb::Reply replies;
  for (const Frame& frame : reader.received) {
    if (frame.type == FrameType::kReply) replies.MergeFromString(std::string(frame.header.text()));
  }
  ASSERT_EQ(replies.answers_size(), 2);
  for (const pb::Answer& answer : replies.answers()) EXPECT_EQ(answer.outcome(), pb::Answer::DONE);
}

TEST_F(BadPeer, StampOfAKeyBeyondADenseTableIsLeftOutOfItsChanges) {
  constexpr Key kStamped = Key{1} << 40;
  Begin({}, {.dense_size = 100'000'000});
  const TableId sparse = cluster().CreateTable({});
  for (const TableId id : {table(), sparse}) AwaitOk(client().node().manager().BeginExport(id, 1));
  AwaitOk(client().Write(sparse, {kStamped}, {1}));
  // The section with the sparse table's tombstone is passed off as the dense table's.
  int forged = 0;
  world().tap = [&](Machine from, Machine, Frame& frame) {
    std::string payload(frame.payload.text());
    const std::size_t at = payload.find(std::string_view("\2\0\0\0\xff\xff\xff\xff", 8));
    if (from != a().machine || at == std::string::npos) return;
    payload[at] = 1;
    frame.payload = Bytes::Copy(payload);
    RenewChecksums(frame);
    ++forged;
  };
  AwaitOk(client().Write(sparse, {kStamped}, {}, nullptr, WriteKind::kErase));
  ASSERT_EQ(forged, 1);
  AwaitOk(Push(1));
  world().tap = nullptr;
  Remove(a());
  const worker::ReadPtr changes = client().node().ScanPage(table(), {}, kAllKeys, 10, 1);
  AwaitOk(changes);
  ASSERT_EQ(changes->page_rows, 1);
  EXPECT_EQ(changes->AsPage().keys()[0], kKey);
}

TEST_F(BadPeer, KeyListOfAnotherConnectionIsUnknownAndTheMissConsumesNothing) {
  Begin({}, {.filters = {.keys = true}});
  AwaitOk(client().Pull(table(), {1, 2, 3, kKey}));
  pb::PushSlice borrowed = Rows(4);
  borrowed.set_kept_keys(1);
  EXPECT_EQ(Offer(borrowed, {}, {1, 1, 1, 1}), "keys unknown");
  borrowed.set_keep_keys(2);
  EXPECT_THAT(Offer(borrowed, {}, {1, 1, 1, 1}), HasSubstr("malformed"));

  EXPECT_EQ(Offer(Rows(1), {kKey}, {2}), "ok");
  EXPECT_EQ(Value(), 2);
}

TEST_F(BadPeer, ResumeThatComesLateDoesNotUndoALaterSuspension) {
  Begin();
  const Worker member = JoinGroup(1)[0];
  cluster().AwaitOk(*member.client, member.worker->Suspend());
  OutFrame resume;
  world().tap = [&](Machine, Machine, const Frame& frame) {
    if (frame.type == FrameType::kRequest)
      resume = {frame.type, frame.map_version, std::string(frame.header.text())};
  };
  cluster().AwaitOk(*member.client, member.worker->Resume());
  world().tap = nullptr;
  cluster().AwaitOk(*member.client, member.worker->Suspend());

  RawPeer stale(world(), std::string(kManagerAddress));
  stale.Send({FrameType::kHello});
  stale.Send(resume);
  Settle();
  const auto response = [](const Frame& frame) { return frame.type == FrameType::kResponse; };
  EXPECT_TRUE(std::any_of(stale.received.begin(), stale.received.end(), response));
  EXPECT_TRUE(cluster().map().GroupOf(member.worker->id())->workers[0].suspended);
}

TEST_F(BadPeer, VerifyFindsAReplicaThatDiffers) {
  Begin();
  cluster().RequireEqualReplicas();
  world().tap = [&](Machine, Machine to, Frame& frame) {
    const float pushed = 1234.5F;
    std::string payload(frame.payload.text());
    const std::size_t at =
        payload.find(std::string_view(reinterpret_cast<const char*>(&pushed), sizeof(pushed)));
    if (to != c().machine || at == std::string::npos) return;
    payload[at] ^= 1;
    frame.payload = Bytes::Copy(payload);
    RenewChecksums(frame);
  };
  AwaitOk(Push(1234.5F));
  EXPECT_THROW(cluster().RequireEqualReplicas(), Violation);
}

// Damages frames of every kind as they cross a working cluster, faults and all. The promises cannot
// hold, since a changed value is as good as any other, but no process may crash.
TEST(MutatedFrames, CrashNoProcess) {
  SetDefaultLogLevel(LogLevel::kOff);
  std::set<FrameType> kinds;
  const FilterSpec filters{true, true, true, Precision::kFp16, Precision::kFp16, 0.5, 0.5};
  for (std::uint64_t seed = 1; seed <= 200; ++seed) {
    Cluster cluster({.seed = seed,
                     .settings = {.arcs = 2, .failure_timeout = 300ms},
                     .world = {.tick = 25ms},
                     .tuning = {.page_bytes = 64, .fragment_bytes = 128, .log_bytes_min = 2048},
                     .filters = seed > 150 ? filters : FilterSpec{}});
    const GroupOptions options{.blocks = seed % 3 == 0 ? 2U : 1U,
                               .dense = seed % 4 < 2,
                               .pause_max = 20ms,
                               .barriers = true};
    const std::unique_ptr<Workload> editor = EditRows(cluster, 20, !options.dense);
    const std::unique_ptr<Workload> group =
        seed % 2 == 0 ? CountPushes(cluster, options) : TrainInLockstep(cluster, options);

    Random random(seed);
    const auto mutate = [&](Bytes& bytes) {
      if (bytes.empty()) return;
      std::string text(bytes.text());
      text[random.Below(text.size())] =
          static_cast<char>(random.Pick<std::uint64_t>({0, 1, 255, random.Bits()}));
      bytes = Bytes::Copy(text);
    };
    cluster.world.tap = [&](Machine, Machine, Frame& frame) {
      if (!random.OneIn(25)) return;
      kinds.insert(frame.type);
      mutate(random.OneIn(2) ? frame.header : frame.payload);
      RenewChecksums(frame);
    };
    for (int step = 0; step < 40; ++step) {
      try {
        if (step % 10 == 2) cluster.servers[random.Below(3)].Crash();
        if (step % 10 == 5) {
          for (Server& server : cluster.servers) server.Start();
        }
        cluster.world.RunFor(25ms);
      } catch (const Violation&) {
        break;
      }
    }
  }
  EXPECT_GE(kinds.size(), 13);
}

}  // namespace
}  // namespace cr::sim
