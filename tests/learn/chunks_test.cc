#include <algorithm>
#include <filesystem>
#include <fstream>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "learn/chunks/chunk_reader.h"
#include "learn/chunks/folder_watch.h"
#include "learn/train/click_stream.h"
#include "tests/learn/read_all.h"
#include "tests/learn/support.h"
#include "tests/support/temp_dir.h"

namespace cr::learn::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

using RowKeys = std::vector<std::vector<std::uint64_t>>;

// Each row's keys, and then its label.
void Append(const Rows& rows, RowKeys& out) {
  for (const Rows::Row& row : rows.rows) {
    out.emplace_back(rows.keys.begin() + row.begin, rows.keys.begin() + row.end)
        .push_back(row.positive);
  }
}

class Chunks : public ::testing::Test {
 protected:
  static RowKeys ReadChunk(ChunkReader& reader) {
    RowKeys rows;
    RowChecker checker(Labels::kRequired, false, {});
    for (Block block; reader.Next(50, block);) {
      block.Parse();
      checker.Add(block);
      Append(block.rows, rows);
    }
    return rows;
  }

  // Returns the number of chunks.
  std::uint64_t ExpectEveryRowOnce(const std::string& text, const CutOptions& options) {
    const std::vector<Input> inputs = ListInputs(std::vector{WriteFile(dir_ / "data", text)});
    const Data whole = ReadAll(inputs, {.input = {.encoding = options.encoding}});
    RowKeys expected;
    Append(whole.rows, expected);
    const CutFilePtr file = CutAll(inputs, options).at(0);
    ChunkReader reader({.input = {.encoding = options.encoding}, .schema = whole.schema});
    RowKeys rows;
    for (std::uint64_t chunk = 0; chunk < file->chunks; ++chunk) {
      reader.Open(*file, chunk);
      for (auto& row : ReadChunk(reader)) rows.push_back(std::move(row));
    }
    if (options.striped) {
      std::sort(rows.begin(), rows.end());
      std::sort(expected.begin(), expected.end());
    }
    EXPECT_TRUE(rows == expected) << rows.size() << " rows of " << expected.size() << ", from "
                                  << text.substr(0, 60);
    return file->chunks;
  }

  cr::testing::TempDir dir_;
};

// Some of its quoted cells hold what would pass for rows.
std::string Table(std::uint64_t seed, int rows) {
  const std::vector<std::string> cells = {"plain",
                                          "5\" disk",
                                          "\"\"",
                                          "\"a,b\"",
                                          " \"padded\" ",
                                          "\"x\n1,7,y\n0,8,z\nend\"",
                                          "\"ends\nso\n1,2,\"",
                                          "\"\n0,3,starts\nso\"",
                                          "\"says \"\"hi\"\"\nand\n1,4,\"\"so\"\"\""};
  Random random(seed);
  std::string text = "A title\n\nlabel,id,note\n";
  for (int i = 0; i < rows; ++i) {
    text += std::to_string(random.Below(2)) + "," + std::to_string(i) + "," +
            cells[random.Below(cells.size())] + "\n";
  }
  return text;
}

TEST_F(Chunks, HoldEveryRowOnceWhateverTheForm) {
  std::string clicks;
  ClickStream().Append(60, clicks);
  std::string sparse = "# a comment\n";
  for (int i = 0; i < 500; ++i) sparse += std::to_string(i % 2) + " " + std::to_string(i) + ":1\n";
  sparse += "1" + Repeated(" 3:1", 3000) + "\n0 4:1";
  for (const std::string& text : {clicks, sparse, Table(1, 300), Table(2, 300)}) {
    for (const std::string& form :
         {text, "\xEF\xBB\xBF" + Replaced(text, "\n", "\r\n"), Replaced(text, "\n", "\r")}) {
      EXPECT_GT(ExpectEveryRowOnce(form, {.chunk_bytes = 97}), 50);
      EXPECT_GT(ExpectEveryRowOnce(form, {.chunk_bytes = 1500, .striped = true}), 3);
    }
  }
}

TEST_F(Chunks, ObeyASecondHeader) {
  const std::string text =
      "y,user,site\n" + Repeated("1,u,s\n", 200) + "site,y,user\n" + Repeated("t,0,v\n", 200);
  EXPECT_GT(ExpectEveryRowOnce(text, {.chunk_bytes = 100, .striped = true}), 20);
}

TEST_F(Chunks, TakeUtf16Whole) {
  std::string wide = "\xFF\xFE";
  for (const char c : Table(3, 100)) wide += {c, '\0'};
  EXPECT_EQ(ExpectEveryRowOnce(wide, {.chunk_bytes = 100}), 1);
}

TEST_F(Chunks, AreCutInAOneByteEncodingAndInNoOtherThatIsNamed) {
  const std::string text = Replaced(Replaced(Table(4, 300), "plain", "±§"), "note", "°C");
  const auto chunks = [&](const char* encoding) {
    return ExpectEveryRowOnce(Encoded(text, encoding), {.chunk_bytes = 100, .encoding = encoding});
  };
  EXPECT_GT(chunks("windows-1252"), 30);
  EXPECT_GT(chunks("utf8"), 30);
  EXPECT_EQ(chunks("UTF-16BE"), 1);
  EXPECT_EQ(chunks("Shift_JIS"), 1);
}

TEST_F(Chunks, OfASortedFileAreMixedWhenStriped) {
  const std::string path =
      WriteFile(dir_ / "data", Repeated("0 1:1\n", 6000) + Repeated("1 1:1\n", 2000));
  const CutFilePtr file = Cut(OpenFile(path), path, "data", {6000, true});
  ASSERT_EQ(file->chunks, 8);
  ChunkReader reader({.schema = Schema{Format::kLibsvm}});
  for (std::uint64_t chunk = 0; chunk < file->chunks; ++chunk) {
    reader.Open(*file, chunk);
    double positives = 0;
    const RowKeys rows = ReadChunk(reader);
    for (const auto& row : rows) positives += static_cast<double>(row.back());
    EXPECT_NEAR(positives / static_cast<double>(rows.size()), 0.25, 0.02);
  }
}

TEST_F(Chunks, OfAPartWithNoHeaderTakeTheNearestBeforeIt) {
  WriteFile(dir_ / "in/1", "label,a,b\n1,p,q\n");
  WriteFile(dir_ / "in/2", "label,b,a\n1,q,p\n");
  WriteFile(dir_ / "in/3", "1,q,p\n");
  WriteFile(dir_ / "in/4", "0,s,r\n");
  const std::vector<Input> inputs = ListInputs(std::vector<std::string>{dir_ / "in"});
  const Data whole = ReadAll(inputs);
  RowKeys expected;
  Append(whole.rows, expected);
  const std::vector<CutFilePtr> files = CutAll(inputs, {.chunk_bytes = 1000});
  ChunkReader reader({.schema = whole.schema});
  for (const std::size_t i : {0, 3, 0, 2}) {
    reader.Open(*files[i], 0, std::span(files).first(i));
    EXPECT_THAT(ReadChunk(reader), ElementsAre(expected[i]));
  }
}

TEST_F(Chunks, NameThePlaceOfABadRowAndRefuseAFileThatChanged) {
  const std::string path = WriteFile(dir_ / "data", Repeated("0 1:1\n", 100) + "1 x:1\n");
  const CutFilePtr file = Cut(OpenFile(path), path, "data", {400});
  ChunkReader reader({.schema = Schema{Format::kLibsvm}});
  reader.Open(*file, 1);
  EXPECT_THAT(Refusal([&] { ReadChunk(reader); }), HasSubstr("after byte 306, line 50, column 3"));
  WriteFile(path, "0 1:1\n");
  EXPECT_THAT(Refusal([&] { reader.Open(*file, 0); }), HasSubstr("has changed"));
}

TEST_F(Chunks, AreNamedByContentAndNotByPath) {
  const auto ids = [&](const std::vector<std::string>& paths) {
    std::vector<std::string> all;
    for (const CutFilePtr& file : CutAll(ListInputs(paths), {1000})) all.push_back(file->id);
    return all;
  };
  const std::string here = WriteFile(dir_ / "here/part", "1 1:1\n");
  const std::string there = WriteFile(dir_ / "there/part", "1 1:1\n");
  EXPECT_EQ(ids({here}), ids({dir_ / "there"}));
  EXPECT_NE(ids({here}), ids({WriteFile(dir_ / "other/part", "0 1:1\n")}));
  EXPECT_EQ(ids({here}), ids({WriteFile(dir_ / "renamed", "1 1:1\n")}));
  std::string large = Repeated("1 1:1\n", 100'000);
  const std::vector<std::string> before = ids({WriteFile(dir_ / "large", large)});
  large[6 * 12'345] = '0';
  EXPECT_NE(ids({WriteFile(dir_ / "large", large)}), before);
  EXPECT_NE(ids({here, there}).at(0), ids({here, there}).at(1));
}

class Watching : public ::testing::Test {
 protected:
  std::vector<std::string> ScanAfter(Clock::duration time) {
    std::vector<std::string> names;
    for (const CutFilePtr& file : watch_.Scan(now_ += time)) {
      names.push_back(file->path.substr(folder_.size() + 1));
    }
    return names;
  }
  void SetUp() override { std::filesystem::create_directory(folder_); }

  cr::testing::TempDir dir_;
  const std::string folder_ = dir_ / "in";
  std::vector<std::string> notices_;
  FolderWatch watch_{
      {folder_}, 1s, {1000}, [this](const std::string& line) { notices_.push_back(line); }};
  Clock::time_point now_;
};

TEST_F(Watching, GivesEachFileOnceItHasSettled) {
  EXPECT_THAT(ScanAfter(0s), IsEmpty());
  for (const char* name : {"p10", "p2", "sub/p1", "growing", ".hidden", "_SUCCESS", "a.TMP",
                           "a.part", "b~", "_temporary/p"}) {
    WriteFile(folder_ + "/" + name, "1 1:1\n");
  }
  WriteFile(folder_ + "/empty", "");
  std::filesystem::create_directory_symlink(folder_, folder_ + "/loop");
  EXPECT_THAT(ScanAfter(1h), IsEmpty());
  EXPECT_THAT(watch_.Ids(), SizeIs(2 * 5));
  WriteFile(folder_ + "/growing", "1 1:1\n0 2:1\n");
  EXPECT_THAT(ScanAfter(1s), ElementsAre("p2", "p10", "sub/p1"));
  EXPECT_THAT(ScanAfter(1s), ElementsAre("growing"));
  EXPECT_THAT(ScanAfter(1h), IsEmpty());
  EXPECT_THAT(notices_, IsEmpty());
}

TEST_F(Watching, WaitsForAWriterThatHasPaused) {
  std::ofstream writer(folder_ + "/slow");
  writer << "1 1:1\n" << std::flush;
  if (!OpenFile(folder_ + "/slow").HasWriter()) GTEST_SKIP() << "no leases in " << folder_;
  EXPECT_THAT(ScanAfter(0s), IsEmpty());
  EXPECT_THAT(ScanAfter(1h), IsEmpty());
  writer.close();
  EXPECT_THAT(ScanAfter(1s), ElementsAre("slow"));
}

TEST_F(Watching, ForgetsWhatIsGoneAndWarnsOfWhatChanged) {
  WriteFile(folder_ + "/a", "1 1:1\n");
  WriteFile(folder_ + "/b", "1 1:1\n");
  ScanAfter(0s);
  ScanAfter(1s);
  const std::vector<std::string> ids = watch_.Ids();
  ASSERT_NE(watch_.Find(ids.at(0)), nullptr);
  std::filesystem::remove(folder_ + "/a");
  WriteFile(folder_ + "/b", "1 1:1\n0 2:1\n");
  ScanAfter(1s);
  EXPECT_THAT(ScanAfter(1s), ElementsAre("b"));
  for (const std::string& id : ids) EXPECT_EQ(watch_.Find(id), nullptr);
  EXPECT_THAT(watch_.Ids(), SizeIs(2));
  std::filesystem::remove_all(folder_);
  ScanAfter(1s);
  ScanAfter(1s);
  EXPECT_THAT(notices_, ElementsAre(HasSubstr("b has changed"), HasSubstr("cannot read")));
}

}  // namespace
}  // namespace cr::learn::testing
