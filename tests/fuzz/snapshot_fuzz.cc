// The snapshot reader. A good snapshot is changed, and its sizes and checksums are made to fit
// again. It must be refused as bad input, or give only pages that suit their tables.
#include <algorithm>
#include <array>

#include "tests/fuzz/files.h"
#include "tests/fuzz/mutate.h"
#include "tests/support/temp_dir.h"
#include "worker/backup/formats/messages.h"
#include "worker/backup/formats/snapshot_folder.h"

namespace cr::testing {
namespace {

constexpr std::uint32_t kArcs = 2;
constexpr std::size_t kRowsAPage = 2;
// Where a manifest has the size of its records, and the records; see docs/snapshots.md.
constexpr std::size_t kRecordsSizeAt = 40;
constexpr std::size_t kRecordsAt = 48 + kArcs * sizeof(backup::Manifest::ArcFile);

std::string ArcName(std::uint32_t arc) { return fmt::format("arc-{:05}.rows", arc); }

struct Sample {
  Sample() {
    manifest.tables = {
        {TableId{1}, {.name = "counts", .retention = {2, std::chrono::seconds(1), 10, 1024}}},
        {TableId{2},
         {.name = "dense",
          .dim = 3,
          .dense_size = 8,
          .updater = {"adagrad", {{"lr", 0.5}}},
          .initializer = {InitializerKind::kUniform, -1, 1},
          .mode = Mode::kBounded,
          .delay = 2,
          .attributes = {{"note", "text"}},
          .filters = {.keys = true, .push = Precision::kFp16, .push_threshold = 0.5}}}};
    manifest.inputs = {{TableId{1}, "group", "input", 5, 3, {{1, SessionId{7}}, {2}}}};
    backup::SnapshotWriter writer(folder.path());
    for (std::uint32_t arc = 0; arc < kArcs; ++arc) {
      writer.Begin(ArcId{arc});
      for (const auto& [id, spec] : manifest.tables) {
        ByteWriter rows;
        rows.PutArray<Key>(std::array<Key, kRowsAPage>{arc, arc + 4});
        rows.PutArray<float>(std::vector<float>(kRowsAPage * spec.dim * Raw(id), 1));
        writer.Add(ArcId{arc}, id, {kRowsAPage, spec.dim * Raw(id), rows.Finish()});
      }
      writer.End(ArcId{arc});
      arcs[arc] = ReadFile(folder / ArcName(arc));
    }
    writer.Finish(manifest, [] {});
  }

  TempDir folder;
  backup::Manifest manifest;
  std::array<std::string, kArcs> arcs;
};

void ChangeRecords(std::string& body, Choices& input) {
  std::uint64_t size = 0;
  std::memcpy(&size, &body[kRecordsSizeAt], sizeof(size));
  std::string records = body.substr(kRecordsAt, size);
  MutateMessage(records, input);
  size = records.size();
  std::memcpy(&body[kRecordsSizeAt], &size, sizeof(size));
  records.resize(Padded(size));
  body.replace(kRecordsAt, body.size(), records);
}

// Says whether it changed anything.
bool WriteChanged(const Sample& sample, Choices& input) {
  bool changed = false;
  const auto again = [&](std::size_t rarity) { return input.OneIn(rarity) && (changed = true); };
  backup::Manifest manifest = sample.manifest;
  for (std::uint32_t arc = 0; arc < kArcs; ++arc) {
    std::string rows = sample.arcs[arc];
    while (again(3)) MutateWords(rows, input);
    manifest.arcs[arc] = {rows.size(), backup::Checksum::Of(backup::BytesOf(rows))};
    WriteFile(sample.folder / ArcName(arc), rows);
  }
  std::string body(EncodeManifest(manifest).text());
  body.resize(body.size() - sizeof(std::uint64_t));
  for (int i = 0; i < 16 && again(2); ++i) ChangeRecords(body, input);
  while (again(8)) MutateWords(body, input);
  const std::uint64_t checksum = backup::Checksum::Of(backup::BytesOf(body));
  body.append(reinterpret_cast<const char*>(&checksum), sizeof(checksum));
  WriteFile(sample.folder / "manifest", body);
  return changed;
}

void Fuzz(Choices input) {
  static const Sample sample;
  const bool changed = WriteChanged(sample, input);
  try {
    const backup::SnapshotReader reader(sample.folder.path());
    const backup::Manifest& manifest = reader.manifest();
    for (const InputInfo& job : manifest.inputs) {
      CR_CHECK(manifest.tables.contains(job.table) && job.done() <= job.chunks);
    }
    std::size_t rows = 0;
    reader.Read([&](TableId table, const worker::Page& page) {
      const TableSpec& spec = manifest.tables.at(table);
      CR_CHECK(page.keys().size_bytes() + Padded(page.values().size_bytes()) == page.bytes.size());
      CR_CHECK(page.width >= spec.dim);
      CR_CHECK(!spec.dense() || std::ranges::max(page.keys()) < spec.dense_size);
      rows += page.rows;
    });
    CR_CHECK(changed || rows == kArcs * manifest.tables.size() * kRowsAPage);
  } catch (const chainring::InvalidArgument&) {
    CR_CHECK(changed);
  }
}

}  // namespace
}  // namespace cr::testing

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  cr::testing::Fuzz({bytes, size});
  return 0;
}
