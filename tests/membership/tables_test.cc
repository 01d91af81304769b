#include "tests/membership/clients.h"

namespace cr::membership {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;

pb::Request StageTable(std::uint64_t session, const std::string& name) {
  return CreateTable(TableSpec{.name = name, .staged_by = SessionId{session}});
}

pb::Request Publish(std::uint64_t session, const std::vector<InputInfo>& inputs = {}) {
  pb::Request request;
  request.mutable_publish_tables()->set_session(session);
  for (const InputInfo& input : inputs)
    Encode(input, *request.mutable_publish_tables()->add_inputs());
  return request;
}

pb::Request WithUpdater(const std::string& updater) {
  return CreateTable(TableSpec{.name = "w", .updater = {updater}});
}

using Tables = Clients;

TEST_F(Tables, RememberTheRateThatTheyWereGivenWhereverTheirSettingsGo) {
  const auto give = [&](std::uint32_t table, double lr, bool opening) {
    pb::Request request;
    request.mutable_configure_table()->set_table(table);
    request.mutable_configure_table()->set_lr(lr);
    request.mutable_configure_table()->set_opening(opening);
    EXPECT_EQ(Do(0, request), Ok());
    return map().Find(TableId{table})->updater.settings.at("lr");
  };
  ASSERT_EQ(Do(0, CreateTable(TableSpec{.name = "w", .updater = {"sgd", {{"lr", 1}}}})), Ok());
  EXPECT_EQ(give(1, 2, true), 2);
  EXPECT_EQ(give(1, 0.5, false), 0.5);
  // This is also what a request does that is sent again after a failover.
  EXPECT_EQ(give(1, 2, true), 0.5);

  // A restore creates a table from the settings in its snapshot.
  TableSpec copy = *map().Find(TableId{1});
  copy.name = "copy";
  ASSERT_EQ(Do(0, CreateTable(copy)), Ok());
  EXPECT_EQ(give(2, 1, true), 0.5);
  EXPECT_EQ(give(2, 2, true), 0.5);
  EXPECT_EQ(give(2, 1, false), 1);

  copy.name = "damaged";
  copy.given->latest.delay = -1;
  EXPECT_THAT(Do(0, CreateTable(copy)), Fails(Code::kInvalidArgument, "out of range"));
}

TEST_F(Tables, StagedOnesAreHiddenUntilAllArePublishedWithTheirJobs) {
  EXPECT_THAT(Do(1, StageTable(1, "a")), Fails(Code::kAborted, "has ended"));
  ASSERT_EQ(Open(1), Ok());
  for (int i = 0; i < 2; ++i) EXPECT_EQ(Call(clients[1], StageTable(1, "a")).table(), 1);
  ASSERT_EQ(Do(1, StageTable(1, "b")), Ok());
  EXPECT_EQ(map().TableNamed("a"), TableId{});
  EXPECT_TRUE(Report().tables().empty());
  EXPECT_EQ(Report().servers(0).rows_led(), 0);
  Start();

  InputInfo input{TableId{2}, "job", "file", 5, 3, {{1, SessionId{1}}}};
  for (int i = 0; i < 2; ++i) ASSERT_EQ(Do(1, Publish(1, {input})), Ok());
  ASSERT_EQ(End(1), Ok());
  EXPECT_EQ(map().TableNamed("a"), TableId{1});
  EXPECT_EQ(Report().tables_size(), 2);
  input.open[0].worker = {};
  EXPECT_TRUE(map().inputs == (std::map<InputId, InputInfo>{{InputId{1}, input}}));
}

TEST_F(Tables, APublicationThatFailsShowsNone) {
  for (const std::uint64_t session : {1, 2}) {
    ASSERT_EQ(Open(session), Ok());
    ASSERT_EQ(Do(session, StageTable(session, "a")), Ok());
  }
  ASSERT_EQ(Do(1, StageTable(1, "b")), Ok());
  const InputInfo input{TableId{1}, "job", "file", 5};
  EXPECT_THAT(Do(1, Publish(1, {input, input})), Fails(Code::kInvalidArgument, "twice"));
  EXPECT_THAT(Do(2, Publish(2, {input})), Fails(Code::kInvalidArgument, "not staged"));
  EXPECT_THAT(Do(1, Publish(1, {{TableId{1}, "job", "file", 5, 6}})),
              Fails(Code::kInvalidArgument, "malformed"));
  EXPECT_EQ(Call(clients[0], CreateTable("b")).table(), 4);
  EXPECT_THAT(Do(1, Publish(1, {input})), Fails(Code::kAlreadyExists, "'b' exists"));
  EXPECT_THAT(Do(2, StageTable(2, "b")), Fails(Code::kAlreadyExists, "'b' exists"));
  EXPECT_EQ(map().TableNamed("a"), TableId{});
  EXPECT_TRUE(map().inputs.empty());
}

TEST_F(Tables, StagedOnesGoWithTheirSessionHoweverItEnds) {
  for (const std::uint64_t session : {1, 2, 3}) {
    ASSERT_EQ(Open(session), Ok());
    ASSERT_EQ(Do(session, StageTable(session, "a")), Ok());
  }
  ASSERT_EQ(End(1), Ok());
  EXPECT_EQ(map().tables.size(), 2);
  Kill(clients[2]);
  Run(2200ms);
  EXPECT_EQ(map().tables.size(), 1);
  CutPower();
  EXPECT_TRUE(map().tables.empty());
  EXPECT_THAT(Do(3, Publish(3)), Fails(Code::kAborted, "has ended"));
}

TEST_F(Tables, ALateRequestOfOneRestoreLeavesTheNextAlone) {
  ASSERT_EQ(Open(1), Ok());
  const pb::Request stage = Numbered(StageTable(1, "a"));
  const pb::Request publish = Numbered(Publish(1));
  for (const pb::Request& request : {stage, publish}) Repeat(clients[1], request);
  ASSERT_EQ(Do(1, DropTable(1)), Ok());
  ASSERT_EQ(Do(1, StageTable(1, "b")), Ok());
  for (const pb::Request& request : {stage, publish}) Repeat(clients[1], request);
  ASSERT_EQ(map().tables.size(), 1);
  EXPECT_TRUE(map().Find(TableId{2})->staged());
}

TEST_F(Tables, ChangesAreTrackedOnlyFromANewExport) {
  ASSERT_EQ(Do(0, CreateTable("w")), Ok());
  const auto begin = [&](std::uint32_t number, std::uint32_t table = 1) {
    pb::Request request;
    request.mutable_begin_export()->set_table(table);
    request.mutable_begin_export()->set_number(number);
    return Do(0, request);
  };
  const auto after = [&](std::uint32_t number) {
    EXPECT_EQ(begin(number), Ok());
    const ExportCount exports = map().Find(TableId{1})->exports;
    return fmt::format("{} from {}", exports.last, exports.tracked_from);
  };
  EXPECT_EQ(after(1), "1 from 1");
  EXPECT_EQ(after(2), "2 from 1");
  EXPECT_EQ(after(1), "2 from 1");
  EXPECT_EQ(after(0), "2 from 0");
  EXPECT_EQ(after(2), "2 from 0");
  EXPECT_EQ(after(3), "3 from 3");
  EXPECT_THAT(begin(kExportsMax + 1), Fails(Code::kResourceExhausted, "at most"));
  EXPECT_THAT(begin(1, 2), Fails(Code::kNotFound, "table 2"));
  EXPECT_THAT(Do(0, CreateTable(TableSpec{.name = "v", .exports = {1, 1}})),
              Fails(Code::kInvalidArgument, "no exports"));
}

TEST_F(Tables, EveryArcNeedsAShareOfMaxRows) {
  EXPECT_THAT(Do(0, CreateTable(TableSpec{.name = "w", .retention = {.max_rows = 15}})),
              Fails(Code::kInvalidArgument, "at least 16, not 15"));
  EXPECT_EQ(Do(0, CreateTable(TableSpec{.name = "w", .retention = {.max_rows = 16}})), Ok());
}

TEST_F(Tables, CountTheTimesThatErasingIsSwitchedOn) {
  const auto configure = [&](const RetentionSpec& retention, std::uint32_t table = 1) {
    pb::Request request;
    request.mutable_configure_table()->set_table(table);
    Encode(retention, *request.mutable_configure_table()->mutable_retention());
    return Do(0, request);
  };
  const auto round_after = [&](const RetentionSpec& retention) {
    EXPECT_EQ(configure(retention), Ok());
    EXPECT_EQ(map().Find(TableId{1})->retention, retention);
    return map().Find(TableId{1})->erasing_round;
  };
  ASSERT_EQ(Do(0, CreateTable("w")), Ok());
  EXPECT_EQ(round_after({.admit_after = 2, .sketch_bytes = 4096}), 0);
  EXPECT_EQ(round_after({.ttl = 1s}), 1);
  EXPECT_EQ(round_after({.max_rows = 16}), 1);
  EXPECT_EQ(round_after({}), 1);
  EXPECT_EQ(round_after({.max_rows = 16}), 2);
  EXPECT_THAT(configure({.max_rows = 15}), Fails(Code::kInvalidArgument, "at least 16"));

  TableSpec copy = *map().Find(TableId{1});
  copy.name = "copy";
  ASSERT_EQ(Do(0, CreateTable(copy)), Ok());
  EXPECT_EQ(map().Find(TableId{2})->erasing_round, 0);
  ASSERT_EQ(Do(0, CreateTable(TableSpec{.name = "dense", .dense_size = 100})), Ok());
  EXPECT_THAT(configure({.ttl = 1s}, 3), Fails(Code::kInvalidArgument, "dense"));
}

TEST_F(Tables, APluginsUpdaterMustBeOnEveryServer) {
  const auto restart_with = [&](std::size_t number, std::vector<std::string> updaters) {
    server(number).updaters = std::move(updaters);
    server(number).refusal = Ok();
    Restart(number);
    Run(1s);
  };
  restart_with(1, {"lion", "lamb"});
  restart_with(2, {"lamb"});
  EXPECT_THAT(map().Find(ServerId{1})->updaters, ElementsAre("lamb", "lion"));
  EXPECT_THAT(Do(0, WithUpdater("magic")),
              Fails(Code::kInvalidArgument, "there is no updater 'magic'; choose from " +
                                                BuiltInUpdaterNames() + ", lamb, lion"));
  EXPECT_THAT(Do(0, WithUpdater("lamb")),
              Fails(Code::kFailedPrecondition, "server 3 (" + server(3).address + ")"));
  Kill(3);
  EXPECT_THAT(Do(0, WithUpdater("lamb")), Fails(Code::kFailedPrecondition, "drain"));
  restart_with(3, {"lamb"});
  ASSERT_EQ(Do(0, WithUpdater("lamb")), Ok());

  restart_with(3, {"lion"});
  EXPECT_THAT(server(3).refusal, Fails(Code::kFailedPrecondition, "table 'w'"));
  EXPECT_THAT(server(3).refusal, Fails(Code::kFailedPrecondition, "--plugin"));
  EXPECT_THAT(map().Find(ServerId{3})->updaters, ElementsAre("lamb"));
  restart_with(3, {"lamb"});
  Start();
  Run(1s);
  EXPECT_TRUE(Healthy());

  AddServer();
  Recover();
  EXPECT_THAT(server(4).refusal, Fails(Code::kFailedPrecondition, "--plugin"));
  EXPECT_EQ(map().servers.size(), 3);
  EXPECT_TRUE(Healthy());
}

}  // namespace
}  // namespace cr::membership
