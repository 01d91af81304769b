#include "core/base/limits.h"
#include "core/base/probe.h"
#include "tests/membership/clients.h"

namespace cr::membership {
namespace {

using namespace std::chrono_literals;
using Inputs = std::vector<std::pair<std::string, std::uint64_t>>;

template <typename Kind>
Kind& NameJob(Kind* kind, std::uint64_t session, std::uint32_t table = 1) {
  kind->set_session(session);
  kind->set_table(table);
  return *kind;
}

pb::Request Offer(std::uint64_t session, const Inputs& inputs, std::uint32_t table = 1) {
  pb::Request request;
  pb::Request::OfferInputs& offer = NameJob(request.mutable_offer_inputs(), session, table);
  for (const auto& [name, chunks] : inputs) {
    pb::Request::OfferInputs::Input& input = *offer.add_inputs();
    input.set_name(name);
    input.set_chunks(chunks);
  }
  return request;
}

pb::Request TakeChunk(std::uint64_t session, std::uint32_t table = 1) {
  pb::Request request;
  NameJob(request.mutable_take_chunk(), session, table);
  return request;
}

pb::Request Finish(std::uint64_t session, std::uint64_t input, std::uint64_t index) {
  pb::Request request;
  NameJob(request.mutable_finish_chunk(), session).set_input(input);
  request.mutable_finish_chunk()->set_index(index);
  return request;
}

pb::Request Forget(std::uint64_t session, std::initializer_list<std::uint64_t> inputs) {
  pb::Request request;
  NameJob(request.mutable_forget_inputs(), session)
      .mutable_inputs()
      ->Add(inputs.begin(), inputs.end());
  return request;
}

// "a/0", "none", or the error.
std::string ChunkOf(const pb::Response& response) {
  if (response.code() != 0) return response.message();
  if (!response.has_chunk()) return "none";
  return fmt::format("{}/{}", response.chunk().name(), response.chunk().index());
}

// Workers 1 and 2 of the group "job", and the table 1.
class Jobs : public Clients {
 protected:
  void SetUp() override {
    Clients::SetUp();
    ASSERT_EQ(Do(0, CreateTable("w")), Ok());
    StartJob(2);
  }

  std::string Take(std::uint64_t session, std::uint32_t table = 1) {
    return ChunkOf(Call(clients[session], TakeChunk(session, table)));
  }
  std::uint64_t Done(std::uint64_t input) const { return map().inputs.at(InputId{input}).done(); }
};

TEST_F(Jobs, ARollbackHasEveryChunkLearnedAgain) {
  ASSERT_EQ(Do(1, Offer(1, {{"a", 2}})), Ok());
  ASSERT_EQ(Take(1), "a/0");
  ASSERT_EQ(Do(1, Finish(1, 1, 0)), Ok());
  ASSERT_EQ(Take(2), "a/1");
  for (std::size_t number = 1; number <= servers.size(); ++number) {
    server(number).holding = Holding{.complete = true, .lossless = false};
    Restart(number);
  }
  Run(1s);
  EXPECT_EQ(map().inputs.at(InputId{1}).next, 0);
  EXPECT_THAT(map().inputs.at(InputId{1}).open, ::testing::IsEmpty());
}

TEST_F(Jobs, ChunksAreHandedOutInOrderAndOneToAWorker) {
  EXPECT_EQ(Take(1), "none");
  ASSERT_EQ(Do(1, Offer(1, {{"b", 2}, {"empty", 0}, {"b", 2}})), Ok());
  ASSERT_EQ(Do(2, Offer(2, {{"a", 1}, {"b", 2}})), Ok());
  EXPECT_EQ(map().inputs.size(), 3);
  EXPECT_EQ(Take(1), "b/0");
  EXPECT_EQ(Take(1), "b/0");
  EXPECT_EQ(Take(2), "b/1");
  ASSERT_EQ(Do(2, Finish(2, 1, 0)), Ok());
  EXPECT_EQ(Done(1), 0) << "that chunk is the other's";
  ASSERT_EQ(Do(2, Finish(2, 1, 1)), Ok());
  EXPECT_EQ(Done(1), 1);
  EXPECT_EQ(Take(2), "a/0");
  ASSERT_EQ(Do(2, Finish(2, 3, 0)), Ok());
  EXPECT_EQ(Take(2), "none");
}

TEST_F(Jobs, EachGroupAndTableHasItsOwnWhichGoesWithTheTable) {
  ASSERT_EQ(Do(0, CreateTable("v")), Ok());
  ASSERT_EQ(Join(3, "other", 1), Ok());
  ASSERT_EQ(Do(1, Offer(1, {{"a", 1}})), Ok());
  EXPECT_EQ(Take(3), "none");
  EXPECT_EQ(Take(1, 2), "none");
  ASSERT_EQ(Do(3, Offer(3, {{"a", 2}})), Ok());
  ASSERT_EQ(Do(1, Offer(1, {{"a", 3}}, 2)), Ok());
  for (const std::string& chunk : {Take(1), Take(3), Take(1, 2)}) EXPECT_EQ(chunk, "a/0");
  ASSERT_EQ(Do(0, DropTable(1)), Ok());
  ASSERT_EQ(map().inputs.size(), 1);
  EXPECT_EQ(map().inputs.begin()->second.chunks, 3);
  EXPECT_EQ(Take(1), "there is no table 1");
}

TEST_F(Jobs, BadRequestsChangeNothing) {
  ASSERT_EQ(Do(0, CreateTable("s", Mode::kSequential)), Ok());
  ASSERT_EQ(Open(3), Ok());
  ASSERT_EQ(Do(1, Offer(1, {{"a", 2}})), Ok());
  const ClusterMap before = map();
  const auto refuses = [&](const pb::Request& request, Code code, const std::string& words) {
    EXPECT_THAT(Do(1, request), Fails(code, words));
  };
  refuses(Offer(1, {{"new", 1}, {"a", 3}}), Code::kInvalidArgument, "'a' with 2 chunks, not 3");
  refuses(Offer(1, {{"", 1}}), Code::kInvalidArgument, "name");
  refuses(Offer(1, {{std::string(5000, 'x'), 1}}), Code::kInvalidArgument, "4096");
  refuses(Offer(1, {{"huge", ~0ULL}}), Code::kInvalidArgument, "at most");
  refuses(Offer(1, {{"a", 1}}, 2), Code::kFailedPrecondition, "sequential");
  refuses(TakeChunk(3), Code::kFailedPrecondition, "no group");
  refuses(TakeChunk(9), Code::kAborted, "has ended");
  EXPECT_EQ(Do(1, Finish(1, 1, 0)), Ok());
  EXPECT_EQ(Do(1, Finish(1, 7, 0)), Ok());
  EXPECT_EQ(Do(1, Forget(1, {1, 7})), Ok());
  EXPECT_TRUE(map() == before);
}

TEST_F(Jobs, TheChunkOfAWorkerThatIsGoneGoesFirstToAnother) {
  const std::uint64_t handed_on = probe_counts[Raw(Probe::kChunkHandedOn)];
  ASSERT_EQ(Do(1, Offer(1, {{"a", 4}})), Ok());
  ASSERT_EQ(Take(1), "a/0");
  Kill(clients[1]);
  EXPECT_EQ(Take(2), "a/1") << "its session lasts a little longer";
  Run(2200ms);
  EXPECT_EQ(Take(2), "a/1");
  ASSERT_EQ(Join(3, "job", 2), Ok());
  EXPECT_EQ(Take(3), "a/0");
  EXPECT_THAT(Do(0, Finish(1, 1, 0)), Fails(Code::kAborted, "has ended"));
  EXPECT_EQ(Done(1), 0);
  ASSERT_EQ(End(3), Ok());
  ASSERT_EQ(Do(2, Finish(2, 1, 1)), Ok());
  EXPECT_EQ(Take(2), "a/0");
  EXPECT_EQ(probe_counts[Raw(Probe::kChunkHandedOn)], handed_on + 2);
}

TEST_F(Jobs, ProgressOutlastsTheGroupTheManagerAndItsFolder) {
  ASSERT_EQ(Do(1, Offer(1, {{"a", 4}})), Ok());
  ASSERT_EQ(Take(1), "a/0");
  ASSERT_EQ(Take(2), "a/1");
  ASSERT_EQ(Do(2, Finish(2, 1, 1)), Ok());
  Start();
  EXPECT_EQ(Take(1), "a/0");
  for (const std::uint64_t session : {1, 2}) ASSERT_EQ(End(session), Ok());
  ASSERT_TRUE(map().groups.empty());
  Recover();
  ASSERT_EQ(Join(3, "job", 1), Ok());
  ASSERT_EQ(Do(3, Offer(3, {{"a", 4}, {"b", 1}})), Ok());
  EXPECT_GT(Raw(map().root.last_input), 1'000'000) << "a lost map may have used the ids between";
  EXPECT_EQ(Take(3), "a/0");
  ASSERT_EQ(Do(3, Finish(3, 1, 0)), Ok());
  EXPECT_EQ(Take(3), "a/2");
}

TEST_F(Jobs, RequestsThatComeAgainOrLateChangeNothing) {
  const std::vector<pb::Request> requests{Numbered(Offer(1, {{"a", 1}})), Numbered(TakeChunk(1)),
                                          Numbered(Finish(1, 1, 0)), Numbered(Forget(1, {1})),
                                          Numbered(TakeChunk(1))};
  for (const pb::Request& request : requests) {
    pb::Response first = Repeat(clients[1], request);
    // By the time of a repeat, the worker may have pushed some of its chunk.
    if (first.has_chunk()) first.mutable_chunk()->set_fresh(false);
    EXPECT_EQ(Repeat(clients[1], request).SerializeAsString(), first.SerializeAsString());
  }
  EXPECT_TRUE(map().inputs.empty());
  EXPECT_EQ(StatusOf(Repeat(clients[1], requests[0])), Ok());
  EXPECT_TRUE(map().inputs.empty());

  ASSERT_EQ(Do(2, Offer(2, {{"a", 1}})), Ok());
  const auto changes_nothing = [&] {
    const ClusterMap before = map();
    for (const pb::Request& request : requests) Repeat(clients[1], request);
    return map() == before;
  };
  EXPECT_TRUE(changes_nothing());
  ASSERT_EQ(Take(1), "a/0");
  EXPECT_TRUE(changes_nothing());
}

TEST_F(Jobs, InputsLeaveRoomInTheMapForWorkersToFinishThem) {
  for (StageServer& each : servers) each.silent = true;
  for (const int idle : {0, 4, 5}) Kill(clients[idle]);
  Status status;
  for (int batch = 0; batch < 10 && status.ok(); ++batch) {
    Inputs inputs;
    for (int i = 0; i < 500; ++i) inputs.emplace_back(fmt::format("{}-{:4000}", batch, i), 1);
    status = Do(1, Offer(1, inputs));
  }
  EXPECT_THAT(status, Fails(Code::kResourceExhausted, "inputs is full"));
  ASSERT_EQ(Join(3, "job", 2), Ok());
  EXPECT_THAT(Take(3), ::testing::EndsWith(" 0/0"));
}

}  // namespace
}  // namespace cr::membership
