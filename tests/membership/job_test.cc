// chainring::Job, against a real manager and real servers.
#include <chainring/job.h>

#include "core/map/job_positions.h"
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

TEST_F(Jobs, AWorkerTakesOnlyWhatItWantsAndMayGiveItBack) {
  const Table table = client_.Table(name_);
  Worker first = client_.Join(name_);
  Worker second = client_.Join(name_);
  Job picky(first, table);
  Job other(second, table);
  Inputs inputs;
  for (int i = 0; i < 100; ++i) inputs.push_back({std::to_string(i)});
  picky.Offer(inputs);
  const auto is_last = [](const std::string& input) { return input == "99"; };
  const Job::Chunk chunk = picky.TakeIf(is_last).value();
  EXPECT_EQ(chunk.input, "99");
  EXPECT_FALSE(other.TakeIf(is_last));
  EXPECT_EQ(other.Inputs().back().taken, 1);
  picky.Push(0, 7, {{table, Keys{1}, Floats{1}}});
  picky.GiveBack(chunk);
  EXPECT_EQ(Said(picky), "0 of 100");
  EXPECT_TRUE(other.TakeIf(is_last));
  EXPECT_THAT(other.Positions(), ElementsAre(7));
}

// The table of positions is hidden, but its name opens it.
Table PositionsOf(Client& client, const std::string& table) {
  return client.OpenTable(
      cr::PositionsTableName(cr::worker::GetReport(client).map.TableNamed(table)));
}

TEST_F(Jobs, APushThatReachedOnlySomeArcsIsCompletedAndNotRepeated) {
  const Table table = client_.Table(name_);
  Keys keys;
  for (Key key = 0; key < 1000; ++key) keys.push_back(key);
  const Floats ones(keys.size(), 1);
  const auto stored = [](const Table& of) {
    Keys all;
    of.Scan([&](std::span<const Key> some, std::span<const float>) {
      all.insert(all.end(), some.begin(), some.end());
      return true;
    });
    return all;
  };
  {
    Worker worker = client_.Join(name_);
    Job job(worker, table);
    job.Offer(Inputs{{"a", 1}});
    ASSERT_TRUE(job.Take());
    EXPECT_THAT(job.Positions(), ElementsAre(0));
    job.Push(0, 10, {{table, keys, ones}}).Wait();
  }
  // Takes that push back on one arc, as if its worker had died before sending it there.
  const Table positions = PositionsOf(client_, name_);
  const cr::Ring ring = cr::worker::GetReport(client_).map.ring();
  const Key position = stored(positions).at(0);
  Keys missed = keys;
  std::erase_if(missed,
                [&](Key key) { return ring.ArcOfSparse(key) != ring.ArcOfSparse(position); });
  ASSERT_FALSE(missed.empty());
  table.Erase(missed).Wait();
  positions.Erase(Keys{position}).Wait();

  Worker worker = client_.Join(name_);
  Job job(worker, table);
  const Job::Chunk chunk = job.Take().value();
  EXPECT_THAT(job.Positions(), ElementsAre(0, 10));
  job.Push(0, 10, {{table, keys, ones}}).Wait();
  EXPECT_EQ(table.Pull(keys), ones);
  // A push that leaves a gap changes nothing.
  EXPECT_THROW(job.Push(11, 20, {{table, keys, ones}}).Wait(), InvalidArgument);
  job.Push(10, 20, {{table, keys, ones}});
  job.Done(chunk);
  worker.Flush();
  EXPECT_EQ(table.Pull(keys), Floats(keys.size(), 2));
  EXPECT_TRUE(stored(positions).empty());

  for (const TableSettings& listed : client_.Tables()) EXPECT_NE(listed.name, positions.Name());
  client_.DropTable(name_);
  EXPECT_THROW(client_.OpenTable(positions.Name()), NotFound);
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
