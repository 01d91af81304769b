// The same rows, however they were saved.
#include <sys/stat.h>
#include <zlib.h>
#include <zstd.h>

#include <map>
#include <thread>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "learn/train/click_stream.h"
#include "tests/learn/read_all.h"
#include "tests/learn/support.h"
#include "tests/support/temp_dir.h"

namespace cr::learn::testing {
namespace {

using cr::testing::TempDir;
using ::testing::HasSubstr;
using Forms = std::map<std::string, std::string>;

std::string Gzip(std::string text) {
  z_stream stream = {};
  EXPECT_EQ(deflateInit2(&stream, 1, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY), Z_OK);
  std::string out(deflateBound(&stream, text.size()) + 32, '\0');
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = static_cast<uInt>(text.size());
  stream.next_out = reinterpret_cast<Bytef*>(out.data());
  stream.avail_out = static_cast<uInt>(out.size());
  EXPECT_EQ(deflate(&stream, Z_FINISH), Z_STREAM_END);
  out.resize(stream.total_out);
  deflateEnd(&stream);
  return out;
}

std::string Zstd(const std::string& text) {
  std::string out(ZSTD_compressBound(text.size()), '\0');
  out.resize(ZSTD_compress(out.data(), out.size(), text.data(), text.size(), 1));
  return out;
}

Rows Read(const std::string& bytes) { return ReadAll({MemoryInput(bytes)}).rows; }
Data ReadPath(const std::string& path, const ReadOptions& options = {}) {
  return ReadAll(ListInputs({&path, 1}), options);
}

void ExpectSameRows(const std::string& clean, const Forms& forms) {
  const Rows expected = Read(clean);
  for (const auto& [name, bytes] : forms) {
    EXPECT_NE(bytes, clean) << name;
    for (const std::size_t step : {std::size_t{1}, SIZE_MAX}) {
      Rows rows;
      const auto read = [&] { rows = ReadAll({MemoryInput(bytes, step)}).rows; };
      EXPECT_EQ(Refusal(read), "(accepted)") << name;
      EXPECT_EQ(rows, expected) << name << " of\n" << clean;
    }
  }
}

std::string Criteo(std::size_t rows = 8) {
  std::string text;
  ClickStream().Append(rows, text);
  return text;
}

constexpr const char* kLibsvm = "1 3:0.5 10:2\n0 4:1500\n1\n";
constexpr const char* kLibffm = "1 0:3:0.5 1:10:2\n0 0:4:1500\n";
constexpr const char* kVw = "1 2 |a x:0.5 😀 |b y\n0 |a é:1500\n";
constexpr const char* kCsv =
    "label,price,shop,city,member\n"
    "1,1234.5,3000,Zürich,true\n"
    "0,-0.25,17,New York,false\n"
    "1,,,,true\n";

std::vector<std::string> CleanFiles() { return {kLibsvm, kLibffm, kVw, Criteo(), kCsv}; }

TEST(Forms, OfAnyText) {
  const std::string mark = "\xEF\xBB\xBF";
  for (const std::string& clean : CleanFiles()) {
    const std::string start = clean.substr(0, 9);
    const std::string rest = clean.substr(9);
    ExpectSameRows(clean, {{"CRLF", Replaced(clean, "\n", "\r\n")},
                           {"CR", Replaced(clean, "\n", "\r")},
                           {"byte-order mark", mark + clean},
                           {"UTF-16LE", Encoded(mark + Replaced(clean, "\n", "\r\n"), "UTF-16LE")},
                           {"UTF-16BE", Encoded(mark + clean, "UTF-16BE")},
                           {"UTF-32LE", Encoded(mark + clean, "UTF-32LE")},
                           {"UTF-32BE", Encoded(mark + clean, "UTF-32BE")},
                           {"no last newline", clean.substr(0, clean.size() - 1)},
                           {"blank rows", "\n" + Replaced(clean, "\n", "\n\n \t\n")},
                           {"a comment on top", "# exported on Monday\n" + clean},
                           {"gzip", Gzip(clean)},
                           {"gzip members", Gzip(start) + Gzip("") + Gzip(rest)},
                           {"padded gzip", Gzip(clean) + std::string(100, '\0')},
                           {"zstd", Zstd(clean)},
                           {"zstd frames", Zstd(start) + Zstd(rest)},
                           {"gzip of UTF-16", Gzip(Encoded(mark + clean, "UTF-16LE"))}});
    ExpectSameRows(Repeated(clean, 2), {{"joined with cat", Repeated(mark + clean, 2)}});
  }
}

TEST(Forms, OfSparseText) {
  for (const std::string clean : {kLibsvm, kLibffm, kVw}) {
    ExpectSameRows(clean,
                   {{"tabs", Replaced(clean, " ", "\t")},
                    {"runs of spaces", "  " + Replaced(Replaced(clean, " ", "   "), "\n", " \n ")},
                    {"exponents", Replaced(Replaced(clean, "1500", "1.5E+3"), "0.5", "5e-1")},
                    {"-1/+1", "+" + Replaced(clean, "\n0", "\n-1")},
                    {"1.0", "1.0" + Replaced(clean, "\n0", "\n0.0").substr(1)},
                    {"true/false", "True" + Replaced(clean, "\n0", "\nfalse").substr(1)}});
  }
}

TEST(Forms, OfTables) {
  const std::string clean = kCsv;
  const std::string semicolons = Replaced(clean, ",", ";");
  const auto labelled = [&](const std::string& yes, const std::string& no) {
    return Replaced(Replaced(clean, "\n1,", "\n" + yes + ","), "\n0,", "\n" + no + ",");
  };
  const std::string quoted = '"' + Replaced(Replaced(clean, ",", "\",\""), "\n", "\"\n\"");
  ExpectSameRows(
      clean,
      {{"tabs", Replaced(clean, ",", "\t")},
       {"bars", Replaced(clean, ",", "|")},
       {"runs of spaces",
        "label  price   shop city       member\n"
        "    1  1234.5  3000 Zürich     true\n"
        "    0  -0.25   17   \"New York\" false\n"
        "    1  NA      NA   NA         true\n"},
       {"semicolons", semicolons},
       {"decimal commas", Replaced(semicolons, ".", ",")},
       {"decimal commas in labels", Replaced(Replaced(labelled("1.0", "0.0"), ",", ";"), ".", ",")},
       {"thousands points",
        Replaced(Replaced(Replaced(semicolons, ".", ","), "1234", "1.234"), "3000", "3.000")},
       {"thousands commas", Replaced(clean, "1234.5,3000", "\"1,234.5\",\"3,000\"")},
       {"currency", Replaced(Replaced(clean, "1234.5", "$1234.50"), "-0.25", "($0.25)")},
       {"a title", "Clicks by shop\n\n" + clean},
       {"a padded title", "Clicks,,,,\nExported,2024,,,\n,,,,\n" + clean},
       {"a title that names the label", "target,click\nsep=;\n" + semicolons},
       {"NumPy's header", "# " + clean},
       {"rows of empty cells", Replaced(clean, "\n", "\n,,,,\n") + ", ,\n"},
       {"an empty last column", Replaced(clean, "\n", ",\n")},
       {"row numbers", "," + Replaced(clean, "\n", "\n5,").substr(0, clean.size() + 6)},
       {"quoted cells", quoted.substr(0, quoted.size() - 1)},
       {"spaces around cells", Replaced(clean, ",", " , ")},
       {"spaces around quoted cells", Replaced(clean, "New York", "  \"New York\" ")},
       {"exponents", Replaced(clean, "1234.5,3000", "1.2345e3,3E+03")},
       {"whole numbers with a point", Replaced(clean, "3000", "3000.0")},
       {"true/false", labelled("TRUE", "False")},
       {"yes/no", labelled("Yes", "no")},
       {"NA and NULL", Replaced(clean, "1,,,,", "1,NA,null,NULL,")},
       {"capitals", Replaced(Replaced(clean, "label,price", "LABEL,Price"), "true", "TRUE")},
       {"decomposed accents", Replaced(clean, "ü", "u\xCC\x88")}});
}

TEST(Forms, QuotedCellsHoldSeparatorsQuotationMarksAndNewlines) {
  ExpectSameRows("y\ta\n1\tp, \"q\"\n0\t\"r\" s\n",
                 {{"quoted", "y,a\n1,\"p, \"\"q\"\"\"\n0,\"\"\"r\"\" s\"\n"}});
  ExpectSameRows("y,\"a\nb\"\n1,\"p\n\nor,q\"\n",
                 {{"CRLF under a title", "Title\r\ny;\"a\r\nb\"\r\n1;\"p\r\n\r\nor,q\"\r\n"}});
  EXPECT_EQ(Read("y,a\n1,\"p\n\nor,q\"\n").size(), 1);
}

TEST(Forms, OfCriteo) {
  std::string header = "Label";
  for (int i = 1; i <= 13; ++i) header += ",I" + std::to_string(i);
  for (int i = 1; i <= 26; ++i) header += ",C" + std::to_string(i);
  const std::string clean = Criteo();
  const std::string commas = Replaced(clean, "\t", ",");
  ExpectSameRows(clean, {{"CSV with a header", header + "\n" + commas},
                         {"TSV with a header", Replaced(header, ",", "\t") + "\n" + clean},
                         {"commas with no header", commas},
                         {"NULL", Replaced(clean, "\t\t", "\tNULL\t")},
                         {"spaces around cells", Replaced(clean, "\t", " \t ")}});
}

TEST(Inputs, AFolderIsItsPartsInOrder) {
  const TempDir dir;
  const std::string folder = dir / "día 1 [名前]";
  WriteFile(folder + "/part-2.gz", Gzip("y,a,b\n1,p,q\n"));
  WriteFile(folder + "/part-3", "");
  WriteFile(folder + "/part-10.zst", Zstd("Y;a;b\n0;r;s\n"));
  WriteFile(folder + "/part-11", "1;t;u\n");
  WriteFile(folder + "/z=1/part 0.CSV", "y,a,b\n0,v,w\n");
  for (const char* name : {"/_SUCCESS", "/.part-2.gz.crc", "/_temporary/0"}) {
    WriteFile(folder + name, "not data");
  }
  EXPECT_EQ(ReadPath(folder).rows, Read("y,a,b\n1,p,q\n0,r,s\n1,t,u\n0,v,w\n"));

  WriteFile(dir / "done/_SUCCESS", "");
  EXPECT_THAT(Refusal([&] { ReadPath(dir / "done"); }), HasSubstr("holds no data files"));
  EXPECT_THAT(Refusal([&] { ReadPath(dir / "no\nne"); }), HasSubstr("no\\nne: No such file"));
  std::filesystem::create_directory_symlink(folder, folder + "/loop");
  EXPECT_THAT(Refusal([&] { ReadPath(folder); }), HasSubstr("is a link to a folder that holds it"));
}

TEST(Inputs, APatternIsItsMatchesInOrder) {
  const TempDir dir;
  WriteFile(dir / "part-10.txt", "0 2:1\n");
  WriteFile(dir / "part-9.txt", "1 1:1\n");
  WriteFile(dir / "_SUCCESS.txt", "not data");
  EXPECT_EQ(ReadPath(dir / "*.txt").rows, Read("1 1:1\n0 2:1\n"));
  EXPECT_THAT(Refusal([&] { ReadPath(dir / "*.csv"); }), HasSubstr("no file matches"));
}

TEST(Inputs, APipeGivesWhatAFileDoes) {
  const TempDir dir;
  const std::string pipe = dir / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  const std::string clean = Criteo(3000);
  for (const std::string& bytes : {clean, Gzip(clean), Zstd(clean)}) {
    const std::jthread writer([&] { WriteFile(pipe, bytes); });
    EXPECT_EQ(ReadPath(pipe).rows, Read(clean));
  }
}

TEST(Inputs, EveryCutOfAnArchiveIsRefused) {
  for (const std::string& whole : {Gzip(kLibsvm), Zstd(kLibsvm)}) {
    for (std::size_t size = 4; size < whole.size(); ++size) {
      EXPECT_THAT(Refusal([&] { Read(whole.substr(0, size)); }), HasSubstr("data is cut off"));
    }
    EXPECT_THAT(Refusal([&] { Read(whole + "and then text"); }), HasSubstr("data is damaged"));
  }
  EXPECT_THAT(Refusal([] { Read(Encoded(kLibsvm, "UTF-16") + "1"); }), HasSubstr("cut off"));
}

// Repeats its bytes for ever.
class EndlessSource final : public Source {
 public:
  EndlessSource(std::string bytes, std::size_t& given) : bytes_(std::move(bytes)), given_(given) {}
  std::size_t Read(std::span<char> out) override {
    const std::size_t size = bytes_.copy(out.data(), out.size(), given_ % bytes_.size());
    given_ += size;
    return size;
  }

 private:
  std::string bytes_;
  std::size_t& given_;
};

TEST(Inputs, AnEndlessLineIsRefusedAtTheLimit) {
  const std::string piece = Repeated("1:1 ", 50'000);
  for (const std::string& bytes : {piece, Gzip(piece), Zstd(piece)}) {
    std::size_t given = 0;
    const Input input = {.name = "data", .open = [&](const StopCheck&) {
                           return std::make_unique<EndlessSource>(bytes, given);
                         }};
    EXPECT_EQ(Refusal([&] { ReadAll({input}, {.input = {.skip_bad_rows = true}}); }),
              "data, line 1: the line is longer than the limit of 16 MiB");
    EXPECT_LE(given / bytes.size() * piece.size(), kLineBytesMax + piece.size());
  }
  const std::string longest = "1 2:1" + std::string(kLineBytesMax - 5, ' ');
  EXPECT_EQ(Read(longest + "\n0\n"), Read("1 2:1\n0\n"));
  EXPECT_THAT(Refusal([&] { Read("0\n" + longest + " \n"); }), HasSubstr("line 2: the line is"));
}

TEST(Lines, ThoseThatHaveArrivedAreGivenAtOnce) {
  std::size_t given = 0;
  LineReader lines(std::make_unique<EndlessSource>("7 1.5\r\n", given), "data");
  Records records;
  ASSERT_TRUE(lines.Next(1000, LineReader::Wait::kForOne, records));
  EXPECT_EQ(records[0], "7 1.5");
  EXPECT_EQ(given, 7);
}

TEST(SharedData, EveryFileIsReadRightlyOrRefusedForTheRightReason) {
  const std::string data = SharedData();
  if (data.empty()) GTEST_SKIP() << "no public data sets; set CHAINRING_TEST_DATA";
  // Format, rows, positives and features, counted with awk; or the cause of the refusal.
  const Forms expected = {
      {"a9a/train.libsvm", "libsvm 32561 7841 451592"},
      {"a9a/test.libsvm", "libsvm 16281 3846 225731"},
      {"rcv1/train.libsvm", "libsvm 1000 459 77739"},
      {"rcv1/test.libsvm", "libsvm 500 245 39448"},
      {"rcv1/test.vw", "vw 500 245 39448"},
      {"sms/train.libsvm", "libsvm 4459 602 65710"},
      {"sms/test.libsvm", "libsvm 1115 145 16113"},
      {"criteo/fields.libffm", "libffm 200 48 3508"},
      {"svmlight/unsorted.txt", "libsvm 1 0 3"},
      {"criteo/train.tsv", "criteo 8000 1728 266408"},
      {"criteo/test.tsv", "criteo 2000 454 66771"},
      {"criteo/with-id-crlf.csv", "csv 200 44 6594"},
      {"criteo/float-integers.csv", "csv 200 49 6699"},
      {"avazu/sample.csv", "csv 100 20 3600"},
      {"criteo/unlabelled.tsv", "has no label column"},
      {"svmlight/comments.txt", "more than two classes"},
      {"svmlight/multilabel.txt", "several labels"},
      {"svmlight/invalid.txt", "line 1, column 1: \"python\" is not a label"},
  };
  for (const auto& entry : std::filesystem::recursive_directory_iterator(data)) {
    if (entry.is_directory() || entry.path().extension() == ".md") continue;
    const auto found = expected.find(entry.path().lexically_relative(data));
    std::string summary;
    const std::string refusal = Refusal([&] {
      const Data read = ReadPath(entry.path());
      std::size_t positives = 0;
      for (const Rows::Row& row : read.rows.rows) positives += row.positive;
      summary = FormatName(read.schema.format);
      for (const std::size_t count : {read.rows.size(), positives, read.rows.keys.size()}) {
        summary += " " + std::to_string(count);
      }
    });
    // A file that was added later must at least be readable.
    EXPECT_THAT(summary.append(" ").append(refusal),
                HasSubstr(found == expected.end() ? "(accepted)" : found->second))
        << entry.path();
  }

  const Data criteo = ReadPath(data + "criteo/train.tsv");
  const Rows csv = ReadPath(data + "criteo/with-id-crlf.csv").rows;
  EXPECT_TRUE(
      std::equal(csv.keys.begin(), csv.keys.begin() + csv.rows[2].end, criteo.rows.keys.begin()));
  const ReadOptions predicting = {.labels = Labels::kUnused, .schema = criteo.schema};
  const std::string unlabelled = ReadFile(data + "criteo/unlabelled.tsv");
  const std::string labelled = "0\t" + Replaced(unlabelled, "\n", "\n0\t");
  EXPECT_EQ(ReadPath(data + "criteo/unlabelled.tsv", predicting).rows,
            Read(labelled.substr(0, labelled.size() - 2)));
}

}  // namespace
}  // namespace cr::learn::testing
