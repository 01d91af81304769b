// Snapshots, restores, exports and imports through the public API.
#include <atomic>
#include <filesystem>
#include <fstream>
#include <limits>

#include "tests/support/temp_dir.h"
#include "tests/worker/sdk_fixture.h"
#include "worker/api/transfer.h"

namespace chainring {
namespace {

using Step = TransferProgress::Step;

class Backup : public SharedCluster {
 protected:
  Table Filled() {
    Table table = client_.Table(name_, {.dim = 2, .updater = AdaGrad({.lr = 0.5})});
    table.Push(keys_, Floats{1, 2, 3, 4, 5, 6}).Wait();
    return table;
  }

  std::string Write(const std::string& name, const std::string& text) const {
    std::ofstream(folder_ / name) << text;
    return folder_ / name;
  }

  static std::string Read(const std::string& path) {
    std::ifstream in(path);
    return {std::istreambuf_iterator<char>(in), {}};
  }

  // A client that is interrupted while `stop_` is set.
  Client Interruptible() {
    return Connect(cluster_->address(), {.timeout = Seconds{120},
                                         .session_timeout = Seconds{120},
                                         .interrupted = [this] { return stop_.load(); }});
  }
  TransferObserver StopAt(Step step) {
    return {[this, step](const TransferProgress& now) { stop_ = stop_ || now.step == step; }};
  }

  bool NoTableIsStaged() const {
    return std::ranges::none_of(cr::worker::CurrentMap(client_).tables,
                                [](const auto& table) { return table.second.spec.staged(); });
  }

  const Keys keys_{1, 7, std::numeric_limits<Key>::max()};
  const std::string copy_ = name_ + "-copy";
  const cr::testing::TempDir folder_;
  std::atomic<bool> stop_ = false;
};

TEST_F(Backup, ARestoredTableHasItsUpdatersState) {
  const Table table = Filled();
  const SnapshotInfo saved = client_.Snapshot(folder_ / "saved");
  EXPECT_THAT(saved.tables, ::testing::Contains(name_));
  EXPECT_THAT(MessageOf<InvalidArgument>([&] { client_.Snapshot(folder_ / "saved"); }),
              HasSubstr("already holds a snapshot"));
  EXPECT_THAT(
      MessageOf<InvalidArgument>([&] { client_.Restore(folder_ / "saved", {.tables = {name_}}); }),
      HasSubstr("another name with `new_name`"));

  const SnapshotInfo restored =
      client_.Restore(folder_ / "saved", {.tables = {name_}, .new_name = copy_});
  EXPECT_THAT(restored.tables, ElementsAre(copy_));
  EXPECT_EQ(restored.began, saved.began);
  const Table copy = client_.OpenTable(copy_);
  for (const Table& each : {table, copy}) each.Push(keys_, Floats(6, 1));
  EXPECT_EQ(copy.Pull(keys_), table.Pull(keys_));
}

TEST_F(Backup, EveryFormatCarriesExactValuesAndIncrements) {
  using Limits = std::numeric_limits<float>;
  const Table table = Filled();
  for (const std::string ending : {".safetensors", ".txt", ".tsv", ".CSV"}) {
    SCOPED_TRACE(ending);
    table.Set(keys_, Floats{0.1f, Limits::denorm_min(), Limits::max(), -1e-20f, 0, 1e16f});
    const ExportResult full = table.Export(folder_ / ("full" + ending));
    EXPECT_EQ(full.rows, 3);
    EXPECT_TRUE(client_.ImportTable(copy_, folder_ / ("full" + ending)).created);
    EXPECT_EQ(client_.OpenTable(copy_).Pull(keys_), table.Pull(keys_));

    table.Erase(Keys{7});
    table.Set(Keys{1}, Floats{8, 9});
    EXPECT_EQ(table.Export(folder_ / ("next" + ending), {.since = full.token}).deleted, 1);
    EXPECT_EQ(client_.ImportTable(copy_, folder_ / ("next" + ending)).deleted, 1);
    EXPECT_EQ(client_.OpenTable(copy_).Pull(keys_), table.Pull(keys_));
    client_.DropTable(copy_);
  }
}

TEST_F(Backup, ACopyThatWasWrittenToTakesAnIncrementOnlyByMerging) {
  const Table table = Filled();
  const ExportResult full = table.Export(folder_ / "full.txt");
  client_.ImportTable(copy_, folder_ / "full.txt");
  client_.OpenTable(copy_).Set(Keys{2}, Floats{1, 1}).Wait();
  table.Export(folder_ / "next.txt", {.since = full.token});
  EXPECT_THAT(MessageOf<InvalidArgument>([&] { client_.ImportTable(copy_, folder_ / "next.txt"); }),
              HasSubstr("give `merge`"));
  client_.ImportTable(copy_, folder_ / "next.txt", {.merge = true});
  EXPECT_EQ(client_.ImportTable(copy_, folder_ / "full.txt").removed, 1);

  table.StopTracking();
  EXPECT_THAT(
      MessageOf<InvalidArgument>([&] { table.Export(folder_ / "a.txt", {.since = full.token}); }),
      HasSubstr("without `since`"));
  EXPECT_EQ(table.Export(folder_ / "a.txt", {.token = false}).token, std::nullopt);
}

TEST_F(Backup, BadFilesAreRefusedAndMakeNoTable) {
  const Table table = Filled();
  table.Export(folder_ / "full.txt");
  const std::string text = Read(folder_ / "full.txt");
  const std::string unended = text.substr(0, text.rfind("# end"));
  const std::map<std::string, std::string> cases{
      {unended, "cut short"},
      {unended + "9 1\n# end\n", "line 8: expected a key and 2 finite values"},
      {unended + "9 1 2 3\n# end\n", "2 finite values"},
      {unended + "9 1 nan\n# end\n", "2 finite values"},
      {text + text, "another export begins"},
      {"1 2 3\n", "`chainring import` reads other text"},
      {"", "neither safetensors nor text"}};
  for (const auto& bad : cases) {
    const std::string path = Write("bad.txt", bad.first);
    EXPECT_THAT(MessageOf<InvalidArgument>([&] { client_.ImportTable(copy_, path); }),
                HasSubstr(bad.second));
  }
  EXPECT_THROW(client_.OpenTable(copy_), NotFound);
  EXPECT_THROW(table.Export(folder_ / "a.npy"), InvalidArgument);
  EXPECT_THROW(table.Export(folder_ / "a.txt", {.since = ""}), InvalidArgument);
  EXPECT_THROW(client_.Snapshot(""), InvalidArgument);
}

TEST_F(Backup, AnInterruptedCallLeavesNothingAndItsClientGoesOn) {
  Filled().Export(folder_ / "full.txt");
  Client client = Interruptible();
  const auto expect = [&](const std::string& outcome, const std::function<void()>& call) {
    EXPECT_EQ(MessageOf<Error>(call), "got a signal to stop; " + outcome);
    stop_ = false;
  };
  expect("no snapshot was made",
         [&] { client.Snapshot(folder_ / "saved", {.observer = StopAt(Step::kSaving)}); });
  EXPECT_FALSE(std::filesystem::exists(folder_ / "saved"));
  expect("no file was written", [&] {
    client.OpenTable(name_).Export(folder_ / "a.safetensors",
                                   {.observer = StopAt(Step::kExporting)});
  });
  EXPECT_FALSE(std::filesystem::exists(folder_ / "a.safetensors"));
  expect("no table was made", [&] {
    client.ImportTable(copy_, folder_ / "full.txt", {.observer = StopAt(Step::kImporting)});
  });
  EXPECT_TRUE(Eventually([&] { return NoTableIsStaged(); }));

  client.ImportTable(copy_ + "2", folder_ / "full.txt");
  EXPECT_THROW(client.OpenTable(copy_), NotFound);
  client.Close();
}

TEST_F(Backup, ANameThatIsTakenDuringAnImportKeepsItsTable) {
  Filled().Export(folder_ / "full.txt");
  const auto take_name = [&](const TransferProgress&) { client_.Table(copy_, {.dim = 5}); };
  EXPECT_THROW(client_.ImportTable(copy_, folder_ / "full.txt", {.observer = {take_name}}),
               InvalidArgument);
  EXPECT_TRUE(NoTableIsStaged());
  EXPECT_EQ(client_.OpenTable(copy_).Dim(), 5);
}

TEST_F(Backup, ThreadsImportThroughOneClient) {
  const Table table = Filled();
  table.Export(folder_ / "full.safetensors");
  InParallel(4, [&](std::uint32_t thread) {
    const std::string name = copy_ + std::to_string(thread);
    client_.ImportTable(name, folder_ / "full.safetensors");
    EXPECT_EQ(client_.OpenTable(name).Pull(keys_), table.Pull(keys_));
  });
}

}  // namespace
}  // namespace chainring
