// chainring::Job, against a real manager and real servers.
#include <chainring/job.h>

#include "tests/worker/sdk_fixture.h"

namespace chainring {
namespace {

using Inputs = std::vector<Job::Input>;
using Jobs = SharedCluster;

std::string Said(const Job& job) {
  const Job::Progress progress = job.GetProgress();
  return std::to_string(progress.done) + " of " + std::to_string(progress.total);
}

TEST_F(Jobs, WorkersLearnEachChunkOnce) {
  InParallel(3, [&](std::uint32_t) {
    Client client = ConnectTo(*cluster_);
    const Table table = client.Table(name_);
    Worker worker = client.Join(name_, {.size = 3});
    Job job(worker, table);
    job.Offer(Inputs{{"a", 10}, {"b", 10}});
    while (const std::optional<Job::Chunk> chunk = job.Take()) {
      worker.Push(table, Keys{chunk->index + (chunk->input == "b" ? 10 : 0)}, Floats{1});
      job.Done(*chunk);
    }
    worker.Barrier();
    EXPECT_EQ(Said(job), "20 of 20");
  });
  Keys keys;
  for (Key key = 0; key < 20; ++key) keys.push_back(key);
  EXPECT_EQ(client_.OpenTable(name_).Pull(keys), Floats(20, 1));
}

TEST_F(Jobs, AGroupThatStartsAgainResumesAtTheUnfinishedChunk) {
  const Table table = client_.Table(name_);
  for (const std::uint64_t expected : {0, 1}) {
    Worker worker = client_.Join(name_);
    Job job(worker, table);
    job.Offer(Inputs{{"a", 3}});
    const Job::Chunk chunk = job.Take().value_or(Job::Chunk{});
    EXPECT_EQ(chunk.index, expected);
    job.Done(chunk);
    EXPECT_TRUE(job.Take().has_value());
    job.Done(chunk);
    EXPECT_EQ(job.GetProgress().done, expected + 1);
  }
}

TEST_F(Jobs, TensOfThousandsOfInputsAreOfferedAndForgotten) {
  Worker worker = client_.Join(name_);
  Job job(worker, client_.Table(name_));
  Inputs inputs{{"first", 1}, {"kept", 1}};
  for (int i = 0; i < 40'000; ++i) inputs.push_back({"/data/clicks/" + std::to_string(i), 0});
  inputs.push_back({"last", 1});
  job.Offer(inputs);
  job.Offer(inputs);
  for (int i = 0; i < 2; ++i) job.Done(job.Take().value_or(Job::Chunk{}));
  EXPECT_GE(cr::worker::GetReport(client_).map.inputs.size(), inputs.size());
  job.ForgetAllBut(std::vector<std::string>{"kept"});
  EXPECT_EQ(Said(job), "1 of 2");
  EXPECT_LT(cr::worker::GetReport(client_).map.inputs.size(), 10);
  EXPECT_EQ(job.Take().value_or(Job::Chunk{}).input, "last");
}

TEST_F(Jobs, MistakesAreNamed) {
  const Table table = client_.Table(name_);
  Worker worker = client_.Join(name_);
  const Table sequential = client_.Table(name_ + "s", {.delay = Delay::Sequential()});
  EXPECT_THAT(MessageOf<InvalidArgument>([&] { Job(worker, sequential).Take(); }),
              HasSubstr("sequential"));
  Job job(worker, table);
  job.Offer(Inputs{{"a", 2}});
  const Inputs changed{{"b", 1}, {"a", 3}};
  EXPECT_THAT(MessageOf<InvalidArgument>([&] { job.Offer(changed); }),
              HasSubstr("2 chunks, not 3"));
  EXPECT_THAT(MessageOf<InvalidArgument>([&] { job.Done({"a", 1}); }), HasSubstr("not taken"));
  EXPECT_EQ(Said(job), "0 of 2");
  client_.DropTable(name_);
  EXPECT_THAT(MessageOf<NotFound>([&] { job.Take(); }), HasSubstr("has been dropped"));
  worker.Finish();
  EXPECT_THAT(MessageOf<SessionEnded>([&] { job.Take(); }), HasSubstr("finished"));
}

TEST(JobsAmidFaults, AChunkIsNotDoneBeforeItsPushesAreAcknowledged) {
  LocalCluster cluster({.servers = 1});
  Client client = ConnectTo(cluster);
  const Table table = client.Table("w");
  Worker worker = client.Join("job");
  Job job(worker, table);
  job.Offer(Inputs{{"a", 1}});
  const Job::Chunk chunk = job.Take().value_or(Job::Chunk{});
  cluster.StopServer(0);
  worker.Push(table, Keys{1}, Floats{1});
  EXPECT_THROW(job.Done(chunk, kBrief), Timeout);
  EXPECT_TRUE(job.Take().has_value());
  cluster.StartServer(0);
  job.Done(chunk);
  EXPECT_EQ(Said(job), "1 of 1");
  EXPECT_THAT(table.Pull(Keys{1}), ElementsAre(1));
}

}  // namespace
}  // namespace chainring
