#include "membership/etcd/store.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <map>
#include <random>
#include <stdexcept>
#include <string>

namespace cr::membership::etcd {
namespace {

using storage::Disk;
using storage::Space;
using storage::WriteBatch;
using ::testing::HasSubstr;
using Model = std::map<std::string, std::string>;

bool Always() { return true; }

template <typename T>
T Must(Result<T> result) {
  if (!result.ok()) throw std::runtime_error(MessageOf(result.status()));
  return *std::move(result);
}

Members At(const char* variable) {
  const char* url = std::getenv(variable);
  if (url == nullptr) throw std::runtime_error("run this through test_store.py");
  return {{.urls = {url}, .prefix = testing::UnitTest::GetInstance()->current_test_info()->name()}};
}

WriteBatch Put(const std::string& key, const std::string& value) {
  return {.puts = {{Space::kMeta, key, {Bytes::Copy(value)}}}};
}

WriteBatch Replace(const std::string& key, const std::string& value) {
  WriteBatch batch = Put(key, value);
  batch.erases.push_back({Space::kMeta, "", "~"});
  return batch;
}

class StoreTest : public testing::Test {
 protected:
  std::string Key(const std::string& name) const { return members_.options.prefix + ":" + name; }

  void Set(const std::string& key, const std::string& value) {
    ASSERT_TRUE(Must(etcd_.Commit({.key = "absent", .puts = {{key, value}}})).applied);
  }

  std::vector<Entry> Parts() { return Must(etcd_.Read({Key("log/"), Key("log0")}, 10000)).entries; }

  // Deposes any earlier leader, whose own clock does not tell it so.
  std::unique_ptr<Disk> Lead(StoreLimits limits = {}) { return Lead(members_, limits); }
  std::unique_ptr<Disk> Lead(const Members& members, StoreLimits limits) {
    const auto term = std::make_shared<Term>(Entry{Key("leader"), std::to_string(++terms_)});
    term->Confirm(Term::Clock::now(), std::chrono::minutes(10));
    Set(term->fence().key, term->fence().value);
    return Must(OpenStore(members, term, Always, limits));
  }

  Result<Model> Stored() {
    const auto store = OpenStore(members_, nullptr, Always);
    if (!store.ok()) return store.status();
    Model model;
    CR_RETURN_IF_ERROR((*store)->Scan(Space::kMeta, "", "~", [&](auto key, const auto& value) {
      model[std::string(key)] = value->text();
      return true;
    }));
    return model;
  }

  std::string Noise(std::size_t size) {
    std::string text(size, '\0');
    for (char& byte : text) byte = static_cast<char>(random_());
    return text;
  }

  void WriteAtRandom(Disk& store, Model& model) {
    const std::string key(1, static_cast<char>('a' + random_() % 8));
    const std::string value = Noise(random_() % 150);
    WriteBatch batch = Put(key, value);
    if (random_() % 8 == 0) {
      batch.erases.push_back({Space::kMeta, "c", "g"});
      model.erase(model.lower_bound("c"), model.lower_bound("g"));
    }
    model[key] = value;
    ASSERT_EQ(store.WriteNow(batch), Ok());
  }

  Members members_ = At("ETCD_URL");
  Gateway etcd_{members_, std::chrono::seconds(60), Always};
  std::mt19937 random_{1};
  int terms_ = 0;
};

TEST_F(StoreTest, MatchesAMapOverTerms) {
  Model model;
  for (int term = 0; term < 4; ++term) {
    const auto store = Lead({.part_bytes = 64, .records_max = 5});
    for (int i = 0; i < 12; ++i) WriteAtRandom(*store, model);
    ASSERT_EQ(Must(Stored()), model);
  }
}

TEST_F(StoreTest, LostAnswersAndLateRequestsNeitherLoseNorDoubleAWrite) {
  const auto store = Lead(At("LOSSY_ETCD_URL"), {.part_bytes = 128});
  Model model;
  for (int i = 0; i < 8; ++i) {
    WriteAtRandom(*store, model);
    ASSERT_EQ(Must(Stored()), model);
  }
  EXPECT_THAT(Parts().back().key, HasSubstr("/0000000000000008/"));
}

TEST_F(StoreTest, ALeaseDoesNotLoseTheTimeSpentOnASilentMember) {
  Members members = At("SILENT_URL");  // Hangs up after 200 ms.
  members.options.urls.push_back(members_.options.urls.front());
  Gateway gateway(members, std::chrono::seconds(60), Always);
  const Term::Clock::time_point before = Term::Clock::now();
  ASSERT_EQ(gateway.Grant(std::chrono::seconds(60)).status(), Ok());
  EXPECT_GE(gateway.asked(), before + std::chrono::milliseconds(200));
  EXPECT_LE(gateway.asked(), Term::Clock::now());
}

TEST_F(StoreTest, KeepsAValueFarOverTheLimitOfARequestAndOfAPage) {
  const Model model{{"map", Noise(17 * kMiB)}};
  const auto store = Lead();
  ASSERT_EQ(store->WriteNow(Put("map", model.at("map"))), Ok());
  EXPECT_TRUE(Must(Stored()) == model);
  ASSERT_EQ(store->WriteNow(Replace("map", "small")), Ok());
  EXPECT_EQ(Parts().size(), 1);
}

TEST_F(StoreTest, KeepsAValueOfMorePartsThanATransactionMayHave) {
  const Model model{{"map", Noise(140 * 8)}};
  ASSERT_EQ(Lead({.part_bytes = 8})->WriteNow(Put("map", model.at("map"))), Ok());
  EXPECT_EQ(Must(Stored()), model);
}

TEST_F(StoreTest, ADeposedLeaderChangesNothing) {
  for (const std::size_t size : {1, 1000}) {
    const auto deposed = Lead({.part_bytes = 64});
    const auto leader = Lead();
    const Revision before = Must(etcd_.Read("any")).revision;
    EXPECT_EQ(deposed->WriteNow(Replace("key", Noise(size))).code(), Code::kAborted);
    EXPECT_EQ(Must(etcd_.Read("any")).revision, before);
    EXPECT_EQ(leader->WriteNow(Put("key", "new")), Ok());
  }
}

TEST_F(StoreTest, AnUnfinishedRecordIsPassedOverAndThenCleared) {
  ASSERT_EQ(Lead()->WriteNow(Put("a", "1")), Ok());
  Set(Key("log/0000000000000002/00000000"), "half");
  Set(Key("log/0000000000000002/00000001"), "written");
  EXPECT_EQ(Must(Stored()), (Model{{"a", "1"}}));
  ASSERT_EQ(Lead()->WriteNow(Put("b", "2")), Ok());
  EXPECT_EQ(Must(Stored()), (Model{{"a", "1"}, {"b", "2"}}));
}

TEST_F(StoreTest, DamageToAnyKeyIsReportedUntilAllIsReplaced) {
  for (std::size_t victim = 0; victim <= 4; ++victim) {
    for (const bool erase : {false, true}) {
      const auto store = Lead({.part_bytes = 32});
      ASSERT_EQ(store->WriteNow(Replace("a", Noise(30))), Ok());
      ASSERT_EQ(store->WriteNow(Put("b", Noise(30))), Ok());
      ASSERT_EQ(Must(Stored()).size(), 2);
      std::vector<Entry> entries = Parts();
      ASSERT_EQ(entries.size(), 4);
      entries.push_back(Must(etcd_.Read(Key("head"))).entries.at(0));
      Entry& entry = entries[victim];
      entry.value[0] ^= 1;
      Set(entry.key, entry.value);
      if (erase) Must(etcd_.Commit({.key = "absent", .erases = {{entry.key, ""}}}));
      // With no head there is no map, which the servers will point out.
      EXPECT_EQ(Stored().status().code(), erase && victim == 4 ? Code::kOk : Code::kDataLoss);
    }
  }
}

TEST_F(StoreTest, AnotherFormatIsRefusedWithBothVersions) {
  Set(Key("head"), "chainring 7 whatever follows");
  const Status status = Stored().status();
  EXPECT_EQ(status.code(), Code::kFailedPrecondition);
  EXPECT_THAT(MessageOf(status), testing::ContainsRegex("version 7.*version 2"));
}

TEST_F(StoreTest, FormatOneIsReadAndRaisedByTheFirstWrite) {
  const auto head = [&] { return Must(etcd_.Read(Key("head"))).entries.at(0).value; };
  ASSERT_EQ(Lead()->WriteNow(Put("a", "1")), Ok());
  Set(Key("head"), head().replace(0, 11, "chainring 1"));
  EXPECT_EQ(Must(Stored()), (Model{{"a", "1"}}));
  ASSERT_EQ(Lead()->WriteNow(Put("b", "2")), Ok());
  EXPECT_THAT(head(), testing::StartsWith("chainring 2 "));
  EXPECT_EQ(Must(Stored()), (Model{{"a", "1"}, {"b", "2"}}));
}

// Each test begins with an etcd that holds no keys.
class CompactionTest : public StoreTest {
 protected:
  void SetUp() override { Erase({std::string(1, '\0'), "\xff\xff"}); }

  void Erase(const Transaction::Range& range) {
    ASSERT_TRUE(Must(etcd_.Commit({.key = "absent", .erases = {range}})).applied);
  }

  // Writes enough, over short terms, for several compactions.
  bool Compacts() { return Compacts(members_); }
  bool Compacts(const Members& members) {
    const Revision start = Must(etcd_.Read("any")).revision;
    for (int term = 0; term < 8; ++term) {
      const auto store = Lead(members, {.history_bytes = 2000});
      EXPECT_EQ(store->WriteNow(Replace("a", Noise(500))), Ok());
      EXPECT_EQ(store->WriteNow(Put("b", "")), Ok());
      // The writer takes this one only once it is done with any compaction.
      EXPECT_EQ(store->WriteNow(Put("b", "")), Ok());
    }
    EXPECT_EQ(Must(Stored()).size(), 2);
    return absl::IsOutOfRange(etcd_.Read({"any", ""}, 1, start).status());
  }
};

TEST_F(CompactionTest, AnEtcdOfOurOwnIsCompactedUnlessItsHistoryIsToBeKept) {
  EXPECT_TRUE(Compacts());
  members_.options.compaction = EtcdCompaction::kNever;
  EXPECT_FALSE(Compacts());
}

TEST_F(CompactionTest, OtherClustersNeedNoHistory) {
  EXPECT_TRUE(Compacts());
  members_.options.prefix += "2";
  EXPECT_TRUE(Compacts());
}

TEST_F(CompactionTest, AnyKeyOfAnotherProgramKeepsAllHistory) {
  for (const std::string& key : {std::string("/registry/pods"), std::string("\xff"), Key("mine"),
                                 std::string("queue:head"), std::string("queue:leader")}) {
    Set(key, "old");
    const Revision old = Must(etcd_.Read(key)).revision;
    Set(key, "new");
    EXPECT_FALSE(Compacts()) << key;
    EXPECT_EQ(Must(etcd_.Read({key, ""}, 1, old)).entries.at(0).value, "old");
    Erase({key, ""});
  }
  EXPECT_TRUE(Compacts());
}

TEST_F(CompactionTest, ASharedEtcdIsCompactedOnRequest) {
  Set("theirs", "value");
  members_.options.compaction = EtcdCompaction::kAlways;
  EXPECT_TRUE(Compacts());
}

TEST_F(CompactionTest, AnEtcdThatHidesKeysKeepsAllHistory) {
  EXPECT_FALSE(Compacts(At("RESTRICTED_ETCD_URL")));
}

// The relay answers every request with the error that its path names, in that release's form.
TEST(GatewayTest, EveryReleasesErrorsMeanTheSame) {
  for (const char* release : {"3.4", "3.5", "3.6"}) {
    SCOPED_TRACE(release);
    const auto failing = [&](const char* error) {
      Members members = At("RECORDED_ETCD_URL");
      members.options.urls[0] += fmt::format("/{}/{}", release, error);
      return Gateway(members, std::chrono::minutes(1), Always);
    };
    EXPECT_EQ(failing("compacted").Read("key").status().code(), Code::kOutOfRange);
    EXPECT_EQ(failing("compacted").Compact(Revision{1}), Ok());
    EXPECT_EQ(failing("no-lease").Revoke(LeaseId{1}), Ok());
    EXPECT_EQ(failing("no-path").Revoke(LeaseId{1}).code(), Code::kFailedPrecondition);
    EXPECT_EQ(failing("too-large").Commit({}).status().code(), Code::kInvalidArgument);
    EXPECT_THAT(MessageOf(failing("full").Commit({}).status()), HasSubstr("its quota"));
    EXPECT_THAT(MessageOf(failing("denied").Read("key").status()), HasSubstr("users and roles"));
    for (const Status& status : {failing("no-leader").Read("key").status(),
                                 failing("no-leader").Renew(LeaseId{1}).status()}) {
      EXPECT_EQ(status.code(), Code::kUnavailable);
      EXPECT_THAT(MessageOf(status), testing::EndsWith(": etcdserver: no leader"));
    }
  }
}

}  // namespace
}  // namespace cr::membership::etcd
