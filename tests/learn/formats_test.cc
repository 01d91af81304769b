// What each format means, and what is refused.
#include <cmath>
#include <map>
#include <numeric>

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "learn/formats/feature_hash.h"
#include "learn/formats/random.h"
#include "learn/train/click_stream.h"
#include "tests/learn/read_all.h"
#include "tests/learn/support.h"

namespace cr::learn::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Data Read(const std::string& text, const InputOptions& options = {}) {
  return ReadAll({MemoryInput(text)}, {.input = options});
}

Rows ReadToPredict(const std::string& text, const Schema& schema) {
  return ReadAll({MemoryInput(text)}, {.labels = Labels::kUnused, .schema = schema}).rows;
}

// "+ 3:1 | -x2 4:0.5"
std::string Show(const Rows& rows) {
  std::string out;
  for (const Rows::Row& row : rows.rows) {
    out += fmt::format("{}{}", out.empty() ? "" : " | ", row.positive ? '+' : '-');
    if (row.weight != 1) out += fmt::format("x{}", row.weight);
    for (auto i = row.begin; i < row.end; ++i)
      out += fmt::format(" {}:{}", rows.keys[i], rows.values[i]);
  }
  return out;
}

std::string CriteoRow(const std::string& start) {
  return start + std::string(39 - std::count(start.begin(), start.end(), '\t'), '\t') + "\n";
}

TEST(Libsvm, KeepsIndicesAsTheyAre) {
  EXPECT_EQ(Show(Read("# note\n"
                      "+1 qid:7 9:1 0:-2.5 9:1e-1 # why\n"
                      "-1 18446744073709551614:+3 4:0 5:NA\n"
                      "1.0\n")
                     .rows),
            "+ 9:1 0:-2.5 9:0.1 | - 18446744073709551614:3 | +");
}

TEST(Libffm, KeepsIndicesAndDropsFields) {
  const Data data = Read("1 3:17:0.5 0:0:1\n0 1:17:2\n");
  EXPECT_EQ(data.schema.format, Format::kLibffm);
  EXPECT_EQ(Show(data.rows), "+ 17:0.5 0:1 | - 17:2");
}

TEST(Vw, HasNamespacesScalesImportanceAndTags) {
  const auto key = [](auto space, auto name) { return TextKey(NameSeed(space), name); };
  EXPECT_EQ(Show(Read("1 2.5 'one |a:2 x y:0.25 |b x\n-1 two| x :3\n1|a x\n-1 1 0 |\n").rows),
            fmt::format("+x2.5 {0}:2 {1}:0.5 {2}:1 | - {3}:1 {4}:3 | + {0}:1 | -", key("a", "x"),
                        key("a", "y"), key("b", "x"), key("", "x"), BinKey(NameSeed(""), 0)));
}

TEST(Criteo, BinsIntegersAndSkipsEmptyFields) {
  const std::map<std::string, int> bins = {{"-2", -2},   {"0", 0},      {"2", 2},
                                           {"3", 1},     {"260", 30},   {"260.0", 30},
                                           {"8191", 81}, {"17668", 95}, {"2.6e2", 30}};
  for (const auto& [text, bin] : bins) {
    EXPECT_EQ(Show(Read(CriteoRow("1\t\t" + text)).rows),
              fmt::format("+ {}:1", BinKey(NameSeed("i2"), bin)))
        << text;
  }
}

// Stored models depend on these. If they have to change, so has kFeatureHashVersion.
TEST(FeatureHash, IsPinned) {
  static_assert(kFeatureHashVersion == 1);
  EXPECT_THAT(Read(CriteoRow("1\t260\t-1" + std::string(12, '\t') + "68fd1e64")).rows.keys,
              ElementsAre(0x3826008eeea34285U, 0xaa87f20b753b6709U, 0xa19cb4f907f8ecd6U));
  EXPECT_THAT(Read("1 |user tall | 7\n").rows.keys,
              ElementsAre(0xcf4d05cb79bc8248U, 0xfc455beba2617621U));
  EXPECT_THAT(Read("y,City,Id,Price\n1,Zürich,007,1.5\n").rows.keys,
              ElementsAre(0xea5e24e45af85670U, 0xf403a837804b1addU, 0xe22192cb6c353db8U));
}

TEST(Schema, IsStoredInAPinnedFormAndChecked) {
  const Schema schema = Read("y,\"a \"\"b\"\"\\\",p\n1,u,0.5\n0,v,2.5\n").schema;
  Attributes attributes = ToAttributes(schema);
  EXPECT_EQ(attributes,
            (Attributes{{"feature_hash", "1"},
                        {"input_columns",
                         R"([["y","label"],["a \"b\"\\","category"],["p","numeric",1.5,1.0]])"},
                        {"input_decimal", "point"},
                        {"input_format", "csv"},
                        {"model", "lr"},
                        {"model_version", "2"}}));
  EXPECT_EQ(FromAttributes(attributes, "t"), schema);
  EXPECT_EQ(FromAttributes({{"owner", "ads"}}, "t"), std::nullopt);
  for (const char* columns : {"", "[1]", R"([["p","numeric"]])", R"([["p","numeric",1,0]])"}) {
    attributes["input_columns"] = columns;
    EXPECT_THAT(Refusal([&] { FromAttributes(attributes, "t"); }), HasSubstr("damaged"));
  }
  attributes["feature_hash"] = "2";
  EXPECT_THAT(Refusal([&] { FromAttributes(attributes, "t"); }), HasSubstr("feature hash \"2\""));
}

TEST(Csv, TellsHowItTookTheColumnsAndFlagsOverrideEach) {
  const std::string text = ",Site,Clicked,Price,Age,Größe\n0,7,yes,0.5,31,a\n1,8,no,2,45,b\n";
  EXPECT_THAT(Read(text, {.label = "clicked"}).notices,
              ElementsAre("label: Clicked", "categorical: Größe", "numeric: Price",
                          "numeric and categorical: Site, Age"));
  EXPECT_THAT(
      Read(text,
           {.label = "CLICKED", .ignore = {"GRÖSSE"}, .categorical = {"price"}, .numeric = {"age"}})
          .notices,
      ElementsAre("label: Clicked", "categorical: Price", "numeric: Age",
                  "numeric and categorical: Site", "ignored: Größe"));
}

TEST(Csv, FindsTheLabelByItsUsualNames) {
  for (const std::string name : {"label", "Click", "TARGET", "y"}) {
    EXPECT_TRUE(Read("a," + name + "\n0,1\n").rows.rows.at(0).positive) << name;
  }
  EXPECT_EQ(Read("x,y,label\n0.5,2.5,1\n").notices.at(0), "label: label");
  EXPECT_EQ(Read("click,y\n0,1\n", {.categorical = {"click"}}).notices.at(0), "label: y");
}

TEST(Csv, KeepsLargeIdsApart) {
  const Rows rows = Read(
                        "y,id\n1,10000169349117863715\n0,10000169349117863716\n"
                        "1,10000169349117863715.0\n0,0e123456\n0,0e654321\n")
                        .rows;
  EXPECT_NE(rows.keys.at(0), rows.keys.at(1));
  EXPECT_EQ(rows.keys.at(0), rows.keys.at(2));
  EXPECT_NE(rows.keys.at(3), rows.keys.at(4));
}

TEST(Csv, StandardizesNumbersAndTamesOutliers) {
  const Data data = Read("y,p\n1,1000.5\n0,1004.5\n");
  EXPECT_THAT(data.rows.values, ElementsAre(-1, 1));
  EXPECT_THAT(ReadToPredict("p\n1022.5\n2e9\n", data.schema).values,
              ElementsAre(10, ::testing::FloatNear(10 + std::log(1e9F), 0.01)));
  Attributes released = ToAttributes(data.schema);
  released.erase("model_version");
  EXPECT_THAT(ReadToPredict("p\n1010.5\n2e9\n", FromAttributes(released, "t").value()).values,
              ElementsAre(4, ::testing::FloatNear(4 + std::log(1e9F), 0.01)));
}

TEST(Csv, SaysWhenItGuessesAMark) {
  const auto center = [](const Data& data) { return data.schema.columns.at(1).center; };
  const Data guessed = Read("y;p\n1;1,250\n");
  EXPECT_EQ(center(guessed), 1.25);
  EXPECT_THAT(guessed.notices.at(0),
              HasSubstr("for a decimal mark; if that is wrong, give --decimal point"));
  EXPECT_EQ(center(Read("y;p\n1;1,250\n", {.numeric = {"p"}, .decimal = "point"})), 1250);
  EXPECT_THAT(Read("y;p\n1;1.250\n").notices.at(0), HasSubstr("--decimal comma"));
  EXPECT_EQ(center(Read("y\tp\n1\t1,250\n", {.decimal = "comma"})), 1.25);
}

TEST(Prediction, MatchesColumnsByNameAndNeedsNoLabel) {
  const Data data = Read("y,a,b,c\n0,u,0.5,x\n0,v,1.5,x\n", {.ignore = {"c"}});
  const Rows rows = ReadToPredict("B,new,A\n0.5,1,u\n1.5,2,v\n", data.schema);
  const auto& keys = data.rows.keys;
  EXPECT_EQ(Show(rows), fmt::format("- {1}:-1 {0}:1 | - {1}:1 {2}:1", keys[0], keys[1], keys[2]));
  EXPECT_EQ(ReadToPredict("y,a,b\n?,u,0.5\n7,v,1.5\n", data.schema), data.rows);
  EXPECT_THAT(Refusal([&] { ReadToPredict("y,a\n1,u\n", data.schema); }),
              HasSubstr("lacks columns that the model uses: b"));
  EXPECT_THAT(Refusal([&] { ReadToPredict("1 3:1\n", data.schema); }),
              HasSubstr("is in the libsvm format, but the model is trained on csv"));

  EXPECT_EQ(Show(ReadToPredict("3:1 4:1\n5 6:1\n", {Format::kLibsvm})), "- 3:1 4:1 | - 6:1");
  EXPECT_EQ(ReadToPredict("|a x\n'id |a y\n", {Format::kVw}), Read("0 |a x\n0 |a y\n").rows);
  const Data criteo = Read(CriteoRow("0\t\t5"));
  EXPECT_EQ(ReadToPredict(CriteoRow("0\t\t5").substr(2), criteo.schema), criteo.rows);
}

TEST(Prediction, GivesARowForEachEmptyOne) {
  const Schema two = Read("y,a,b\n1,p,q\n").schema;
  EXPECT_EQ(ReadToPredict("a,b\np,q\n,\n\nNA,\n", two).size(), 3);
  EXPECT_EQ(ReadToPredict("a\np\n\n\"\"\nq\n", Read("y,a\n1,p\n").schema).size(), 4);
  EXPECT_EQ(Show(ReadToPredict("1:1\n\n# c\n2:1\n", {Format::kLibsvm})), "- 1:1 | - | - 2:1");
}

TEST(Prediction, ReadsNumbersWithTheMarkThatTrainingFound) {
  const Schema schema = Read("y\tp\n1\t1,5\n0\t2000,5\n").schema;
  EXPECT_EQ(ReadToPredict("p\n1,250\n1.250\n", schema), ReadToPredict("p\n1,25\n1250\n", schema));
}

TEST(Vw, TakesTextValuesForCategories) {
  const std::uint64_t town = TextKey(NameSeed(""), "town");
  EXPECT_EQ(Show(Read("1 | town:north town:9th town:NA town:2\n").rows),
            fmt::format("+ {}:1 {}:1 {}:2", TextKey(town, "north"), TextKey(town, "9th"), town));
}

TEST(Csv, TakesAWholeNumberAsAQuantityAndAnId) {
  const Data data = Read("y,n,user_id,late\n1,10,10,\n0,30,30,\n");
  const auto role = [&](std::size_t i) { return data.schema.columns.at(i).role; };
  EXPECT_THAT((std::vector{role(1), role(2), role(3)}),
              ElementsAre(Role::kWhole, Role::kCategory, Role::kOpen));
  const std::uint64_t n = NameSeed("n");
  const std::uint64_t late = NameSeed("late");
  EXPECT_EQ(Show(ReadToPredict("n,user_id,late\n40,,x\nx,,2.5\n", data.schema)),
            fmt::format("- {}:2 {}:1 {}:1 | - {}:1 {}:2.5 {}:1", NumericKey(n), TextKey(n, "40"),
                        TextKey(late, "x"), TextKey(n, "x"), NumericKey(late), BinKey(late, 0)));
}

TEST(Csv, ObeysASecondHeader) {
  const Data joined = Read("y,a,p\n1,u,0.5\n\"P\",new,y,a\n1.5,z,0,v\ny,a,p\n1,w,2.5\n");
  const Data clean = Read("y,a,p\n1,u,0.5\n0,v,1.5\n1,w,2.5\n");
  EXPECT_EQ(joined.schema, clean.schema);
  const auto& keys = clean.rows.keys;
  EXPECT_THAT(joined.rows.keys, ElementsAre(keys[0], keys[1], keys[3], keys[2], keys[4], keys[5]));
  EXPECT_FALSE(joined.rows.rows.at(1).positive);
}

TEST(Csv, NumbersTheColumnsOfAFileWithNoHeader) {
  const Data named =
      Read("column1,column2,column3\n0.5,p,b\n1.5,q,a\n2.5,r,b\n", {.label = "column3"});
  const Data data = Read("0.5,p,b\n1.5,q,a\n2.5,r,b\n");
  EXPECT_EQ(data.schema, named.schema);
  EXPECT_EQ(data.rows, named.rows);
  EXPECT_EQ(Read("Title;;\n0,5;p;b\n1,5;q;a\n2,5;r;b\n").rows, named.rows);
  const Data first = Read("1\t0.5\t0.25\n0\t1.5\t0.75\n");
  EXPECT_EQ(first.notices.at(0), "label: column1");
  EXPECT_EQ(ReadToPredict("0.5\t0.25\n1.5\t0.75\n", first.schema).values, first.rows.values);
}

TEST(Classes, TheLaterOneIsPositiveWhereverItFirstComes) {
  const auto classes = [](const std::string& text) { return Read(text).schema.classes; };
  EXPECT_THAT(classes("y,a\nspam,x\nHam,x\nSPAM,x\n"), ElementsAre("Ham", "spam"));
  EXPECT_THAT(classes("y,a\nchurn,x\nno,x\nchurn,x\n"), ElementsAre("0", "churn"));
  EXPECT_THAT(classes(Repeated("1 1:1\n", 10'500) + "2.0 1:1\n"), ElementsAre("1", "2"));
  EXPECT_THAT(classes("-1 1:1\n1 1:1\n"), ElementsAre());
  EXPECT_EQ(Show(Read("4 1:1\n2 2:1\n").rows), "+ 1:1 | - 2:1");
  EXPECT_EQ(Show(Read("4 1:1\n2 2:1\n", {.classes = {"4", "2"}}).rows), "- 1:1 | + 2:1");
}

TEST(Quantities, AreLabelsUnderTheOtherLosses) {
  EXPECT_EQ(Read("y;a\n-2,5;x\n", {.loss = Loss::kSquared}).rows.rows.at(0).target, -2.5);
  EXPECT_EQ(Read("7 3 |a x\n", {.loss = Loss::kPoisson}).rows.rows.at(0).target, 7);
  EXPECT_THAT(Refusal([] { Read("-1 1:1\n", {.loss = Loss::kPoisson}); }),
              HasSubstr("is not a number from 0"));
}

TEST(Json, ReadsAsTheSameTableInCsv) {
  const Data csv = Read("a.b,n,tags,v.0,y\nx,0.5,t,1.5,1\n,1.5,u,2.5,0\n");
  const Data json = Read(R"({"y": true, "a": {"b": "x"}, "n": 5e-1, "tags": ["t"], "v": [1.5]})"
                         "\n"
                         R"({"V": [2.5], "n": "1.5", "a": {"b": null}, "tags": ["u"], "y": 0})");
  EXPECT_EQ(json.schema.format, Format::kJsonl);
  EXPECT_EQ(json.rows, csv.rows);
  EXPECT_THAT(ReadToPredict("{\"new\": \"x\"}\n{\"n\": NaN}\n", json.schema).keys,
              ElementsAre(TextKey(NameSeed("new"), "x")));
}

TEST(Crosses, MultiplyFeaturesWhateverTheirOrder) {
  const auto values = [](const char* text, const char* cross) {
    return Read(text, {.crosses = {cross}}).rows.values;
  };
  EXPECT_THAT(values("1 |a x:2 y:3 |b z:5 |c w:7\n", "a:b"), ElementsAre(2, 3, 5, 7, 10, 15));
  EXPECT_THAT(values("1 |a x:2 y:3 |b z:5\n", "a:a"), ElementsAre(2, 3, 5, 6));
  EXPECT_THAT(values("1 |a x:2 y:3 |b z:5\n", "*:*"), ElementsAre(2, 3, 5, 10, 15));
  EXPECT_THAT(values("1 1:2 2:3 3:5\n", "1:2:3"), ElementsAre(2, 3, 5, 30));
  const Data data = Read("y,A,b\n1,p,q\n", {.crosses = {"a:B"}});
  EXPECT_EQ(ReadToPredict("b,a\nq,p\n", data.schema).keys.at(2), data.rows.keys.at(2));
  // Stored models depend on this.
  EXPECT_EQ(data.rows.keys.at(2), Mix(Mix(data.rows.keys[0] + 1) + Mix(data.rows.keys[1] + 1)));
  EXPECT_THAT(Refusal([] { Read("y,a\n1,p\n", {.crosses = {"a:c"}}); }),
              HasSubstr("--cross names \"c\""));
}

TEST(Errors, NameTheCause) {
  const std::string criteo = CriteoRow("1\t1") + CriteoRow("0\t2");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"1 1:1\n\n# c\n0 2:1 3:x\n", "data, line 4, column 7: \"3:x\" has a value that is not"},
      {"1 1:1\r0 2:nan\r", "line 2, column 3: \"2:nan\""},
      {"1 1:1e39\n", "not a finite number"},
      {"1 |a x:1,5\n", "not a finite number"},
      {"1 |a x:inf\n", "not a finite number"},
      {"1 1:1\n0 -2:1\n", "\"-2:1\" is not index:value"},
      {"1 18446744073709551615:1\n", "the bias's key"},
      {"1 18446744073709551616:1\n", "over 64 bits"},
      {"1 1:1\n2:1 3:1\n", "line 2, column 1: \"2:1\" is a feature, so the row has no label"},
      {"1 1:1:1\n1 2:1:1\n0 2:1\n", "line 3, column 3: \"2:1\" is not field:index:value"},
      {"1 |a x\n1 -2 |a x\n", "line 2, column 3: \"-2\" is no importance weight"},
      {"1 1 0.5 |a x\n", "initial predictions are not supported"},
      {"1 |a x\n|a y\n", "line 2, column 1: \"\" is where the row's label should be"},
      {"1 |a:1e30 x:1e30\n", "overflows"},
      {criteo + CriteoRow("1\t1\tabc"), "line 3, column 3 (I2): \"abc\" is not a finite number"},
      {criteo + "1\t2\n", "has 2 cells, but a row of this file has 40"},
      {CriteoRow("1\t1\t2").substr(2), "no label column: its rows have Criteo's 39 features only"},
      {"y,a,p\n1,\"x\ny\",0.5\n0,z,1.5\n0,z,abc\n", "line 5, column 3 (p): \"abc\""},
      {"y,a\n1,x\n0,x,z\n", "line 3, column 3: \"0,x,z\" has 3 cells, but the header has 2"},
      {"y,a\n1,\"x\n0,z\n", "line 2, column 2 (a): \"\"x\" opens a quotation that is never closed"},
      {"y,a\n1,x\n,z\n", "line 3, column 1 (y): \"\" is a missing value, so the row has no label"},
      {std::string("y,a\n1,x\n0,z") + '\0', "line 3, column 4: \"\\x00\" starts with a zero byte"},
      {"y\tp\n1\t1,234\n", "give --decimal comma or point"},
      {"y;p\n1;1,5\n0;2,5\n0;3.5\n", "\"3.5\" has another decimal mark"},
      {"y,a,A\n1,2,3\n", "columns 2 and 3 are both called \"A\""},
      {"click,y\n0,1\n", "both \"click\" and \"y\" could be the label"},
      {"0 1:1\n1 1:1\n2 1:1\n", "more than two classes: 0, 1, \"2\""},
      {"-1 1:1\n0 1:1\n1 1:1\n", "more than two classes: line 2 has the label 0 and line 1 the"},
      {"y,a\nred,1\ngreen,2\nblue,3\n", "more than two classes: \"red\", \"green\", \"blue\""},
      {"1 1:1\n2.5 1:1\n", "if the two classes are 1 and \"2.5\", name them with --classes"},
      {"0.5 1:1\n1.5 1:1\n2.5 1:1\n", "to predict a quantity, give --loss squared"},
      {"1,3 1:1\n", "several labels"},
      {"1,3 |a x\n", "several labels"},
      {"y\ta\n1,0\tx\n1\tx\n", "several labels"},
      {"", "data is empty"},
      {"\xEF\xBB\xBF \r\n# nothing\n", "data is empty"},
      {"label,a\n,\n", "data is empty"},
      {"bought,event,n\n1,click,3\n0,view,4\n", "no label column: none is called label, click"},
      {"1,0.5,a\n0,1.5,b\n", "has no header, and its rows do not show which column is the label"},
      {"[{\"label\": 1, \"a\": 2}]\n", "starts none of LIBSVM"},
      {"{\"y\": 1, \"a\": 2}\n{\"y\": 0, \"a\": }\n", "line 2, column 15"},
      {"{\"y\": 1, \"a\": 2}\n{\"a\": 3}\n", "line 2, column 2 (y): \"\" is a missing value"},
      {"y,a\n1,\"Big\n0,u\n1,5\"\n",
       "line 2, column 1: \"1,\"Big\\n0,u\\n1,5\"\" has a quoted cell over 3"},
      {"y,a,b,c\n1,p,q,r\nc,b,y\n", "line 3: this header lacks columns that the model uses: a"},
      {std::string("\x7F"
                   "ELF\2\1\1\0\0\0\0\0",
                   12),
       "is a binary file"},
      {"PK\3\4 and more", "a zip archive or a spreadsheet"},
      {"1 1:1\n1 \x1B[2J\xFF\n", "\"\\x1b[2J\\xff\""},
  };
  for (const auto& [text, cause] : cases) {
    EXPECT_THAT(Refusal([&] { Read(text); }), HasSubstr(cause)) << text;
  }
}

TEST(Errors, NameTheFlag) {
  const auto refusal = [](const char* text, const InputOptions& options) {
    return Refusal([&] { Read(text, options); });
  };
  EXPECT_THAT(refusal("y,a\n1,x\n", {.label = "z"}), HasSubstr("none is called \"z\""));
  EXPECT_THAT(refusal("y,a\n1,x\n", {.numeric = {"b"}}), HasSubstr("no such column, only: y, a"));
  EXPECT_THAT(refusal("y,a\n1,x\n", {.ignore = {"a"}}), HasSubstr("no column to learn from"));
  EXPECT_THAT(refusal("y,a\n1,x\n", {.ignore = {"a"}, .numeric = {"A"}}),
              HasSubstr("--ignore and --numeric both name"));
  EXPECT_THAT(refusal("1 1:1\n", {.ignore = {"a"}}), HasSubstr("has no named columns"));
  EXPECT_THAT(refusal("1 1:1\n", {.format = Format::kLibffm}), HasSubstr("field:index:value"));
  EXPECT_THAT(Refusal([] { ParseFormat("xml"); }), HasSubstr("use auto, libsvm"));
}

TEST(Skipping, CountsEveryBadRowAndWarnsOfFew) {
  const Data data = Read(Repeated("1 1:1\n0 2:1 oops\n", 500), {.skip_bad_rows = true});
  EXPECT_EQ(data.rows, Read(Repeated("1 1:1\n", 500)).rows);
  EXPECT_EQ(data.skipped, 500);
  EXPECT_THAT(data.notices.at(0), HasSubstr("line 2, column 7"));
  EXPECT_LT(data.notices.size(), 10);
}

TEST(Skipping, LosesOneRowToAStrayQuotationMark) {
  const Data data = Read("y,a\n1,\"x\n0,u\n1,\"v\"\n0,\"w\n1,z\n", {.skip_bad_rows = true});
  EXPECT_EQ(data.rows, Read("y,a\n0,u\n1,v\n1,z\n").rows);
  EXPECT_EQ(data.skipped, 2);
}

// Writes random rows in one format, and knows what they should read as.
class RandomFile {
 public:
  RandomFile(Format format, std::uint64_t seed) : format_(format), random_(seed) {
    if (format == Format::kCsv) text_ = fmt::format("label{0}a{0}b", delimiter_) + line_end_;
    for (std::uint64_t count = 1 + random_.Below(150); count > 0; --count) {
      const bool positive = random_.Below(2) == 1;
      const float weight = format == Format::kVw ? static_cast<float>(random_.Below(8)) / 2 : 1;
      text_ += positive ? Pick({"1", "+1", "1.0"}) : Pick({"0", "0.0"});
      if (format == Format::kVw) text_ += fmt::format(" {} {}", weight, Pick({"", "tag", "'tag "}));
      AddFeatures();
      rows_.EndRow(positive, weight);
      text_ += line_end_ + Pick({"", "", line_end_});
    }
  }

  const std::string& text() const { return text_; }
  const Rows& rows() const { return rows_; }

 private:
  std::string Pick(const std::vector<std::string>& choices) {
    return choices[random_.Below(choices.size())];
  }
  std::string Word(const std::vector<std::string>& inner) {
    std::string word = "w";
    for (std::uint64_t count = random_.Below(5); count > 0; --count) word += Pick(inner);
    return word + "w";
  }
  float Value() {
    return static_cast<float>(
        std::ldexp(random_.Uniform() - 0.5, static_cast<int>(random_.Below(80)) - 40));
  }

  void AddFeatures() {
    if (format_ == Format::kCriteo) return AddCriteo();
    if (format_ == Format::kCsv) return AddCsv();
    for (std::uint64_t count = 1 + random_.Below(6); count > 0; --count) {
      const float value = Value();
      if (format_ == Format::kVw) {
        const std::string space = Word({"a", "é"});
        const std::string name = Word({"7", "語", ",", "\""});
        text_ += fmt::format("|{} {}:{} ", space, name, value);
        rows_.Add(TextKey(NameSeed(space), name), value);
      } else {
        const std::uint64_t index = (random_.Next() - 1) >> random_.Below(64);
        text_ += Pick({" ", "\t", "  "}) + (format_ == Format::kLibffm ? Pick({"0:", "12:"}) : "");
        text_ += fmt::format("{}:{}", index, value);
        rows_.Add(index, value);
      }
    }
  }

  void AddCriteo() {
    for (int column = 1; column <= 39; ++column) {
      text_ += '\t';
      if (random_.Below(3) == 0) continue;
      if (column <= 13) {
        const auto count = static_cast<std::int64_t>(random_.Below(1U << random_.Below(30))) - 2;
        text_ += std::to_string(count) + Pick({"", ".0"});
        const auto bin =
            count > 2 ? static_cast<std::int64_t>(std::pow(std::log(count), 2)) : count;
        rows_.Add(BinKey(NameSeed(fmt::format("i{}", column)), bin), 1);
      } else {
        const std::string id = fmt::format("{:08x}", random_.Next() >> 32);
        text_ += id;
        rows_.Add(TextKey(NameSeed(fmt::format("c{}", column - 13)), id), 1);
      }
    }
  }

  void AddCsv() {
    for (const char* column : {"a", "b"}) {
      text_ += delimiter_;
      if (random_.Below(4) == 0) continue;
      const std::string cell = Word({",", ";", "\t", "|", "\"", "\n", " ", "語", "1:2", "#"});
      const bool quote = cell.find_first_of(delimiter_ + "\"\n") != std::string::npos;
      text_ += quote ? '"' + Replaced(Replaced(cell, "\"", "\"\""), "\n", line_end_) + '"' : cell;
      rows_.Add(TextKey(NameSeed(column), cell), 1);
    }
  }

  Format format_;
  Random random_;
  std::string line_end_ = Pick({"\n", "\r\n", "\r"});
  std::string delimiter_ = Pick({",", ";", "\t", "|"});
  std::string text_;
  Rows rows_;
};

TEST(RoundTrip, EveryReaderRecognisesAndReadsWhatWasWritten) {
  for (const Format format :
       {Format::kLibsvm, Format::kLibffm, Format::kVw, Format::kCriteo, Format::kCsv}) {
    for (std::uint64_t seed = 0; seed < 60; ++seed) {
      SCOPED_TRACE(fmt::format("{}, seed {}", FormatName(format), seed));
      const RandomFile file(format, seed);
      const Data data = ReadAll({MemoryInput(file.text(), 1 + seed * seed)}, {}, 1 + seed);
      ASSERT_EQ(data.schema.format, format);
      ASSERT_EQ(data.rows, file.rows());
    }
  }
}

TEST(ClickStream, IsSeededCriteoText) {
  const auto generate = [](const ClickStreamOptions& options) {
    std::string text;
    ClickStream(options).Append(2000, text);
    return text;
  };
  EXPECT_EQ(generate({.seed = 1}), generate({.seed = 1}));
  EXPECT_NE(generate({.seed = 1}), generate({.seed = 1, .stream = 1}));
  const Data data = Read(generate({.seed = 1}));
  EXPECT_EQ(data.schema.format, Format::kCriteo);
  const auto clicks = std::count_if(data.rows.rows.begin(), data.rows.rows.end(),
                                    [](const Rows::Row& row) { return row.positive; });
  EXPECT_NEAR(static_cast<double>(clicks) / 2000, 0.25, 0.1);

  std::string text;
  std::vector<float> truth;
  ClickStream({.seed = 1}).Append(2000, text, &truth);
  EXPECT_NEAR(std::accumulate(truth.begin(), truth.end(), 0.0), static_cast<double>(clicks), 60);
}

}  // namespace
}  // namespace cr::learn::testing
