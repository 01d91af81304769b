// Encodings that --encoding names, and invalid bytes.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/learn/read_all.h"
#include "tests/learn/support.h"

namespace cr::learn::testing {
namespace {

using namespace std::string_literals;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;
using ::testing::UnorderedElementsAreArray;

Data Read(const std::string& bytes, const InputOptions& options = {}) {
  return ReadAll({MemoryInput(bytes)}, {.input = options});
}

std::string RefusalOf(const std::string& bytes, const InputOptions& options = {}) {
  return Refusal([&] { Read(bytes, options); });
}

// A Criteo row whose only feature is the first id.
std::string CriteoRow(const std::string& id) {
  return "1" + Repeated("\t", 14) + id + Repeated("\t", 25) + "\n";
}

TEST(Encodings, AnyThatIconvKnowsGivesTheRowsOfUtf8) {
  const std::vector<std::pair<const char*, std::string>> words = {
      {"windows-1252", "Zürich"}, {"latin1", "Zürich"},  {"KOI8-R", "Москва"},
      {"CP1258", "Huê"},          {"UTF-16LE", "😀é"},    {"UTF-32BE", "😀é"},
      {"GB18030", "北京😀"},       {"IBM1047", "Zürich"}, {"utf8", "😀é"},
      {"Shift_JIS", "ポ表"},  // The second byte of ポ is Vowpal Wabbit's bar.
  };
  for (const auto& [encoding, word] : words) {
    for (const char* form : {"y,@\n1,@\n0,\"a,@\"", "1 |@ @:2 b\n0 |a @"}) {
      const std::string text = Replaced(form, "@", word);
      for (const std::size_t step : {std::size_t{1}, SIZE_MAX}) {
        const Input input = MemoryInput(Encoded(text, encoding), step);
        EXPECT_EQ(ReadAll({input}, {.input = {.encoding = encoding}}).rows, Read(text).rows)
            << encoding << ": " << text;
      }
    }
  }
  EXPECT_THAT(RefusalOf("1 1:1\n", {.encoding = "klingon"}), HasSubstr("iconv -l"));
}

TEST(Encodings, ApplyToTheNamesOfColumnsAndToNumbers) {
  const std::string text = "Cliqué,Größe\n1,£1.5\n0,2\u00A0000\n1,3.5\n";
  InputOptions options = {.label = "CLIQUÉ", .numeric = {"größe"}};
  const Data expected = Read(text, options);
  options.encoding = "windows-1252";
  const Data data = Read(Encoded(text, "CP1252"), options);
  EXPECT_EQ(data.rows, expected.rows);
  EXPECT_EQ(data.schema.columns, expected.schema.columns);
}

TEST(Encodings, AByteOrderMarkOutranksTheFlag) {
  const std::string text = "y,city\n1,Zürich\n";
  for (const char* encoding : {"UTF-8", "UTF-16BE"}) {
    EXPECT_EQ(Read(Encoded("\uFEFF" + text, encoding), {.encoding = "latin1"}).rows,
              Read(text).rows);
  }
  EXPECT_THAT(RefusalOf("\uFEFFy,a\n1,\xFC\n", {.encoding = "latin1"}),
              HasSubstr("is not valid UTF-8, which the byte-order mark names"));
}

// The keys are those of models that release 94813fa trained, when it guessed these encodings.
TEST(Encodings, KeepTheKeysOfStoredModels) {
  const auto expect = [](const std::string& bytes, const char* encoding,
                         const std::vector<std::uint64_t>& keys) {
    EXPECT_THAT(Read(bytes, {.encoding = encoding}).rows.keys, UnorderedElementsAreArray(keys))
        << encoding << ": " << bytes;
  };
  // A letter, the bytes from 0x80, the five unassigned bytes, a price, and a no-break space.
  expect(
      "y,Gr\xF6\xDF"
      "e\n1,Z\xFCrich\n0,\x80\x9F\n1,\x81\x8D\x8F\x90\x9D\n0,\xA3"
      "5\n1,a\xA0\n",
      "windows-1252",
      {0x0b0d914d8a7636f0U, 0x5d6247e3d78cb5cfU, 0x64e5d4493cf7a6efU, 0xcc5d3e3883d37d71U,
       0xf43c6afb0fff24eaU});
  expect("1 |\xE9t\xE9 caf\xE9\n0 |a \x9C\n", "windows-1252",
         {0x2a151507ffb82625U, 0x9c4947f741611424U});
  expect(CriteoRow("caf\xE9") + "0" + CriteoRow("1234567\xE9").substr(1), "windows-1252",
         {0x377f0cc13bdb5d51U, 0xcb3f6e3c4cf6a3d0U});
  for (const char* encoding : {"UTF-16LE", "UTF-16BE"}) {
    expect(Encoded("y,Größe\n1,Zu\u0308rich\n0,😀\n1,£5\n", encoding), encoding,
           {0x2fe8376ac3533284U, 0x85b4251a4aee3b88U, 0xf43c6afb0fff24eaU});
  }
}

TEST(InvalidBytes, InHashedTextAreAnErrorThatGivesTheLineAndTheFlag) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"y,city\n1,Bern\n0,Z\xFCrich\n", "line 3, column 2 (city): \"Z\\xfcrich\""},
      {"y,a\n1," + Repeated("x", 600) + "\xFC\n", "line 2, column 2"},
      {"y,price\n1,0.5\n1,1.5\n0,\xA3"
       "2.5\n",
       "line 4, column 2"},
      {"A title\ny,a,f\xFCr\n1,p,q\n", "line 2, column 3: \"f\\xfcr\""},
      {"1 |a x\n0 |a y \xE9\n", "line 2, column 8"},
      {"1 |a x\n0 |\xE9 y\n", "line 2, column 4"},
      {CriteoRow("12345678") + CriteoRow("1234567\xE9"), "line 2, column 15 (C1)"},
  };
  for (const auto& [bytes, place] : cases) {
    for (const bool skip : {false, true}) {
      EXPECT_THAT(RefusalOf(bytes, {.skip_bad_rows = skip}),
                  AllOf(StartsWith("data, " + place), HasSubstr("--encoding windows-1252")));
    }
  }
  EXPECT_THAT(RefusalOf(Encoded("1 1:1\n", "UTF-16LE")), HasSubstr("--encoding UTF-16LE"));
}

TEST(InvalidBytes, ThatHideAColumnAreNamed) {
  EXPECT_THAT(RefusalOf("gr\xFCn,a\n1,x\n", {.label = "grün"}), HasSubstr("--encoding"));
  const ReadOptions model = {.schema = Read("y,für\n1,x\n").schema};
  EXPECT_THAT(Refusal([&] { ReadAll({MemoryInput("y,f\xFCr\n1,x\n")}, model); }),
              AllOf(HasSubstr("lacks columns"), HasSubstr("--encoding")));
}

TEST(InvalidBytes, InAStatedEncodingSpoilOnlyTheirRow) {
  const auto wide = [](const char* text) { return Encoded(text, "UTF-16LE"); };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"UTF-8", "y,a\n1,p\n1,\xC3\n0,q\n"},
      {"ASCII", "y,a\n1,p\n1,é\n0,q\n"},
      {"Shift_JIS", "y,a\n1,p\n1,\x83\n0,q\n"},
      {"UTF-16LE", wide("y,a\n1,p\n1,") + "\0\xD8"s + wide("\n0,q\n")},
  };
  for (const auto& [encoding, bytes] : cases) {
    EXPECT_THAT(RefusalOf(bytes, {.encoding = encoding}),
                AllOf(StartsWith("data, line 3"), HasSubstr(encoding + ", which --encoding")));
    const Data data = Read(bytes, {.encoding = encoding, .skip_bad_rows = true});
    EXPECT_EQ(data.rows, Read("y,a\n1,p\n0,q\n").rows) << encoding;
    EXPECT_EQ(data.skipped, 1) << encoding;
  }
}

TEST(InvalidBytes, ThatAreNeverHashedStopNothing) {
  for (const char* encoding : {"", "Shift_JIS"}) {
    for (const char* form :
         {"# @\n1 1:1 # @\n0 2:1\n# @", "# @\n1 '@ |a x\n", "@\ny,a,note\n1,p,@\n"}) {
      InputOptions options = {.encoding = encoding};
      if (form[0] == '@') options.ignore = {"note"};
      EXPECT_EQ(Read(Replaced(form, "@", "x\xE9"), options).rows,
                Read(Replaced(form, "@", "x"), options).rows)
          << form;
    }
  }
  const Data clean = Read("y,a\n1,p\n");
  const std::string extra = "y,a,f\xFCr\n1,p,\xE9\n";
  EXPECT_EQ(ReadAll({MemoryInput(extra)}, {.schema = clean.schema}).rows, clean.rows);
  const Data ignored = Read(extra, {.ignore = {"f\\xfcr"}});
  EXPECT_EQ(ignored.rows, clean.rows);
  EXPECT_EQ(FromAttributes(ToAttributes(ignored.schema), "model"), ignored.schema);
}

}  // namespace
}  // namespace cr::learn::testing
