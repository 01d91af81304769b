// What `import` reads: safetensors, text and export tokens. A good one is changed, and must then be
// refused as bad input, or give only whole, finite rows. Checksums stop nothing early here, since
// each is compared after all that it covers has been parsed.
#include <zlib.h>
#include <zstd.h>

#include <array>

#include "cli/transfer/import_source.h"
#include "core/base/floats.h"
#include "tests/fuzz/files.h"
#include "tests/fuzz/mutate.h"
#include "tests/support/temp_dir.h"
#include "worker/backup/formats/export_file.h"
#include "worker/backup/formats/messages.h"
#include "worker/backup/formats/safetensors.h"

namespace cr::testing {
namespace {

constexpr backup::Token kToken{ClusterId{0xABCDEF}, TableId{3}, 2, MapVersion{9}};

const TempDir& Folder() {
  static const TempDir folder;
  return folder;
}

backup::ExportInfo Info() {
  backup::ExportInfo info{
      {.name = "model",
       .dim = 2,
       .updater = {"sgd", {{"lr", 0.5}}},
       .initializer = {InitializerKind::kUniform, -1, 1},
       .attributes = {{"note", "text"}, {"binary", "\xFF"}},
       .filters = {.keys = true, .pull = Precision::kBf16, .pull_threshold = 0.5},
       .retention = {.max_rows = 10}},
      kToken,
      kToken};
  info.since->number = 1;
  return info;
}

// Every sample has three rows.
std::vector<std::string> Texts() {
  std::string exported;
  for (const auto& [name, value] : ToMetadata(Info())) {
    exported += fmt::format("# {}: {}\n", name, value);
  }
  return {exported + "1 0.5 -2\n4 deleted\n7 1e-3 3\n9 0 0\n# end\n",
          "1 0.5\n2 1.5 # a remark\n18446744073709551615 -1\n",
          "A title\r\n,key,a,b\r\n0,1,0.5,\"2\"\r\n1,2.0,1,1\r\n2,3,4,5\r\n",
          "id;x;y\n1;0,5;2\n2;1,25;3\n3;4;5\n", "x\tkey\n0.5\t1\n1.5\t2\n2\t3"};
}

struct Tensors {
  std::string header;
  std::string data;
};

Tensors Exported() {
  const std::string path = Folder() / "exported";
  backup::NewFile out(path);
  backup::TensorsWriter writer(out, Info());
  writer.Add({{1, 7, 9}, {0.5, -2, 1, 3, 0, 0}, {4}});
  writer.Finish([] {});
  out.Commit();
  const std::string bytes = ReadFile(path);
  const std::size_t end = bytes.size() - 4 * sizeof(Key) - 6 * sizeof(float);
  return {bytes.substr(8, bytes.rfind('}', end - 1) + 1 - 8), bytes.substr(end)};
}

// As other programs write them.
Tensors Foreign(Choices& input) {
  using Type = std::pair<const char*, std::uint64_t>;
  const Type key = input.Pick<Type>({{"U64", 8}, {"I64", 8}, {"U32", 4}, {"I32", 4}});
  const Type weight = input.Pick<Type>({{"F32", 4}, {"F64", 8}, {"F16", 2}, {"BF16", 2}});
  const std::uint64_t dim = input.Between(1, 3);
  const std::uint64_t end = 3 * (key.second + dim * weight.second);
  backup::TensorsHeader header;
  header.tensors["keys"] = {key.first, {3}, 0, 3 * key.second};
  header.tensors["weights"] = {weight.first, {3, dim}, 3 * key.second, end};
  return {header.text(), std::string(end, '\1')};
}

std::string Gzip(std::string text) {
  constexpr int kGzipWindow = 16 + 9;
  z_stream stream{};
  CR_CHECK(deflateInit2(&stream, 1, Z_DEFLATED, kGzipWindow, 1, Z_DEFAULT_STRATEGY) == Z_OK);
  std::string out(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = static_cast<uInt>(text.size());
  stream.next_out = reinterpret_cast<Bytef*>(out.data());
  stream.avail_out = static_cast<uInt>(out.size());
  CR_CHECK(deflate(&stream, Z_FINISH) == Z_STREAM_END);
  out.resize(stream.total_out);
  deflateEnd(&stream);
  return out;
}

std::string Zstd(const std::string& text) {
  std::string out(ZSTD_compressBound(text.size()), '\0');
  out.resize(ZSTD_compress(out.data(), out.size(), text.data(), text.size(), 1));
  return out;
}

std::string Utf16(const std::string& text) {
  std::string out = "\xFF\xFE";
  for (const char c : text) out += {c, '\0'};
  return out;
}

class Case {
 public:
  explicit Case(Choices input) : input_(input) {}

  void Run() {
    try {
      const std::size_t kind = input_.Below(8);
      if (kind == 7) return ReadToken();
      Import(kind < 4 ? Text() : Safetensors());
    } catch (const chainring::InvalidArgument&) {
      CR_CHECK(changed_);
    }
  }

 private:
  void Change(std::string& bytes, void (*mutate)(std::string&, Choices&), std::size_t rarity) {
    for (int i = 0; i < 32 && input_.OneIn(rarity); ++i) {
      mutate(bytes, input_);
      changed_ = true;
    }
  }

  std::string Text() {
    static const std::vector<std::string> texts = Texts();
    std::string text = input_.Among(texts);
    Change(text, MutateText, 2);
    const std::size_t coding = input_.Below(16);
    if (coding < 13) return text;
    text = coding == 13 ? Gzip(text) : coding == 14 ? Zstd(text) : Utf16(text);
    Change(text, MutateWords, 2);
    return text;
  }

  std::string Safetensors() {
    static const Tensors exported = Exported();
    Tensors tensors = input_.Yes() ? exported : Foreign(input_);
    Change(tensors.header, MutateText, 2);
    Change(tensors.data, MutateWords, 3);
    const std::uint64_t length = tensors.header.size();
    std::string file(reinterpret_cast<const char*>(&length), sizeof(length));
    file += tensors.header + tensors.data;
    Change(file, MutateWords, 8);
    return file;
  }

  void Import(const std::string& bytes) const {
    const std::string path = Folder() / "input";
    WriteFile(path, bytes);
    try {
      Check(backup::ExportFile(path));
    } catch (const chainring::InvalidArgument&) {
      // The SDK's own reader takes no text but that of an export.
      CR_CHECK(changed_ || !bytes.starts_with("# format"));
    }
    Check(cli::ImportSource(path, {}));
  }

  void Check(const backup::RowSource& source) const {
    std::size_t floats = 0;
    const auto contents = source.Read([&](const worker::RowBatch& batch) {
      CR_CHECK(FindNotFinite(batch.values) == batch.values.size());
      floats += batch.values.size();
    });
    CR_CHECK(contents.dim <= kDimMax && floats == contents.rows * contents.dim);
    CR_CHECK(!contents.info || contents.info->spec.dim == contents.dim);
    CR_CHECK(changed_ || contents.rows == 3);
  }

  void ReadToken() {
    std::string text = kToken.text();
    Change(text, MutateText, 2);
    CR_CHECK(text.find(backup::Token::Parse(text).text()) != std::string::npos);
  }

  Choices input_;
  bool changed_ = false;
};

}  // namespace
}  // namespace cr::testing

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  cr::testing::Case({bytes, size}).Run();
  return 0;
}
