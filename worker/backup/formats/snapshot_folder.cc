#include "worker/backup/formats/snapshot_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <set>

#include "core/base/limits.h"
#include "core/map/map_codec.h"
#include "core/proto/map.pb.h"
#include "worker/backup/formats/messages.h"

namespace cr::backup {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMagic = "chainring-snap\r\n";
constexpr const char* kManifestName = "manifest";
// Made first, so that it claims the folder, and renamed last.
constexpr const char* kUnfinishedName = "manifest.unfinished";
constexpr std::uint64_t kManifestBytesMax = 2 * kTablesMax * kAttributeBytesMax - 1;

// What follows the magic and the version.
struct ManifestHeader {
  std::int64_t began;
  std::uint64_t arcs;
  std::uint64_t records_bytes;
};

struct BlockHeader {
  std::uint32_t table;
  std::uint32_t rows;
  std::uint32_t width;
  std::uint32_t bytes;  // Of the keys and rows that follow, with padding.
};

fs::path ArcPath(const fs::path& folder, ArcId arc) {
  return folder / fmt::format("arc-{:05}.rows", Raw(arc));
}

std::string NameOf(const fs::path& path) { return Printable(path.native()); }

bool Exists(const fs::path& path) {
  std::error_code error;
  return fs::symlink_status(path, error).type() != fs::file_type::not_found;
}

chainring::InvalidArgument Damaged(const std::string& name, std::string_view fault) {
  return BadInput("the snapshot is damaged: {} {}", name, fault);
}

void DecodeRecords(const pb::MapUpdate& records, const std::string& name, Manifest& manifest) {
  std::set<std::string> names;
  for (const pb::MapUpdate::Table& table : records.tables()) {
    const Result<TableSpec> spec = Decode(table.spec());
    if (!spec.ok()) throw Damaged(name, "has a bad table: " + MessageOf(spec.status()));
    if (!names.insert(spec->name).second ||
        !manifest.tables.emplace(TableId{table.id()}, *spec).second) {
      throw Damaged(name, "lists a table twice");
    }
  }
  for (const pb::JobInput& record : records.inputs()) {
    const Result<InputInfo> input = Decode(record);
    if (!input.ok() || !manifest.tables.contains(input->table)) {
      throw Damaged(name, "has a bad record of a job's progress");
    }
    manifest.inputs.push_back(*input);
  }
}

void RefuseUnlessEmpty(const fs::path& folder, bool claimed) {
  if (Exists(folder / kManifestName)) {
    throw BadInput("{} already holds a snapshot; give a new or empty folder", NameOf(folder));
  }
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
    const fs::path name = at->path().filename();
    if (name == "lost+found" || (claimed && name == kUnfinishedName)) continue;
    throw BadInput("{} is not empty (it holds {}); give a new or empty folder", NameOf(folder),
                   Quoted(name.native()));
  }
  if (error) throw Failure("cannot read {}: {}", NameOf(folder), error.message());
}

}  // namespace

std::vector<std::string> NamesOf(const TableSpecs& tables) {
  std::vector<std::string> names;
  names.reserve(tables.size());
  for (const auto& [id, spec] : tables) names.push_back(spec.name);
  return names;
}

std::uint64_t Manifest::bytes() const {
  std::uint64_t total = 0;
  for (const ArcFile& file : arcs) total += file.bytes;
  return total;
}

Bytes EncodeManifest(const Manifest& manifest) {
  pb::MapUpdate records;
  for (const auto& [id, spec] : manifest.tables) {
    pb::MapUpdate::Table& table = *records.add_tables();
    table.set_id(Raw(id));
    Encode(spec, *table.mutable_spec());
  }
  for (const InputInfo& input : manifest.inputs) Encode(input, *records.add_inputs());
  const std::string serialized = records.SerializeAsString();
  ByteWriter out;
  out.PutArray<char>(kMagic);
  out.Put(kSnapshotVersion);
  out.Put(ManifestHeader{manifest.began, manifest.arcs.size(), serialized.size()});
  out.PutArray<Manifest::ArcFile>(manifest.arcs);
  out.PutArray<char>(serialized);
  const Bytes body = out.Finish();
  out.PutArray(body.span());
  out.Put(Checksum::Of(body.span()));
  return out.Finish();
}

Manifest DecodeManifest(const Bytes& bytes, const std::string& name) {
  if (!bytes.text().starts_with(kMagic)) {
    throw BadInput("{} is damaged, or is not the manifest of a Chainring snapshot", name);
  }
  ByteReader in(bytes.span());
  in.GetArray<char>(kMagic.size());
  if (const auto version = in.Get<std::uint64_t>();
      in.ok() && (version == 0 || version > kSnapshotVersion)) {
    throw BadInput("{} is of snapshot format version {}, and this program reads up to version {}",
                   name, version, kSnapshotVersion);
  }
  const auto header = in.Get<ManifestHeader>();
  const auto arcs = in.GetArray<Manifest::ArcFile>(header.arcs);
  const auto serialized = in.GetArray<char>(header.records_bytes);
  const std::size_t body_bytes = in.offset();
  const auto checksum = in.Get<std::uint64_t>();
  if (!in.done()) throw Damaged(name, "is not as long as it says");
  if (checksum != Checksum::Of(bytes.span().first(body_bytes))) {
    throw Damaged(name, "does not match its checksum");
  }
  pb::MapUpdate records;
  if (arcs.empty() || arcs.size() > kArcsMax ||
      !records.ParseFromArray(serialized.data(), static_cast<int>(serialized.size()))) {
    throw Damaged(name, "is malformed");
  }
  Manifest manifest{header.began, {arcs.begin(), arcs.end()}};
  DecodeRecords(records, name, manifest);
  return manifest;
}

SnapshotWriter::SnapshotWriter(fs::path folder) : folder_(std::move(folder)) {
  try {
    Claim();
  } catch (...) {
    Remove();
    throw;
  }
}

void SnapshotWriter::Claim() {
  for (fs::path at = fs::absolute(folder_); !Exists(at); at = at.parent_path()) {
    made_folders_.push_back(at);
  }
  std::error_code error;
  if (made_folders_.empty() && !fs::is_directory(folder_, error)) {
    throw BadInput("{} exists, and is not a folder", NameOf(folder_));
  }
  for (auto at = made_folders_.rbegin(); at != made_folders_.rend(); ++at) {
    if (mkdir(at->c_str(), S_IRWXU) == 0 || errno == EEXIST) continue;
    const std::string cause = std::generic_category().message(errno);
    throw Failure("cannot make the folder {}: {}", NameOf(folder_), cause);
  }
  if (!Exists(folder_ / kUnfinishedName)) RefuseUnlessEmpty(folder_, /*claimed=*/false);
  std::optional<File> claim = File::CreateNew(folder_ / kUnfinishedName);
  if (!claim) {
    throw BadInput(
        "{} holds an unfinished snapshot; remove it if nothing is writing there, or give another "
        "folder",
        NameOf(folder_));
  }
  manifest_.emplace(*std::move(claim));
  // Another snapshot may have begun and finished between the first check and the claim.
  RefuseUnlessEmpty(folder_, /*claimed=*/true);
}

SnapshotWriter::~SnapshotWriter() {
  if (!finished_) Remove();
}

void SnapshotWriter::Remove() noexcept {
  std::error_code ignored;
  open_.clear();
  if (renamed_) fs::remove(folder_ / kManifestName, ignored);
  for (const auto& [arc, file] : files_) fs::remove(ArcPath(folder_, arc), ignored);
  if (manifest_) fs::remove(folder_ / kUnfinishedName, ignored);
  for (const fs::path& folder : made_folders_) rmdir(folder.c_str());
}

void SnapshotWriter::Begin(ArcId arc) {
  const fs::path path = ArcPath(folder_, arc);
  if (open_.erase(arc) > 0) fs::remove(path);
  std::optional<File> file = File::CreateNew(path);
  if (!file) throw Failure("something else has written {}", NameOf(path));
  files_[arc] = {};
  open_.emplace(arc, OpenArc{*std::move(file)});
}

void SnapshotWriter::Add(ArcId arc, TableId table, const worker::Page& page) {
  OpenArc& open = open_.at(arc);
  const std::array header{BlockHeader{Raw(table), page.rows, page.width,
                                      static_cast<std::uint32_t>(page.bytes.size())}};
  for (const std::span<const std::byte> part : {BytesOf(header), page.bytes.span()}) {
    open.file.WriteAt(open.bytes, part);
    open.checksum.Add(part);
    open.bytes += part.size();
  }
}

// The sync is left for the end, since the other arcs' captures would be lost in a long wait.
void SnapshotWriter::End(ArcId arc) {
  files_[arc] = {open_.at(arc).bytes, open_.at(arc).checksum.value()};
  open_.erase(arc);
}

void SnapshotWriter::Finish(Manifest& manifest, absl::FunctionRef<void()> check_interruption) {
  CR_CHECK(open_.empty());
  manifest.arcs.clear();
  for (const auto& [arc, written] : files_) {
    check_interruption();
    CR_CHECK(Raw(arc) == manifest.arcs.size());
    File file = File::Open(ArcPath(folder_, arc));
    file.Sync();
    if (file.Size() != written.bytes) throw Failure("{} lacks some of its rows", file.name());
    manifest.arcs.push_back(written);
  }
  manifest_->WriteAt(0, EncodeManifest(manifest).span());
  manifest_->Sync();
  SyncFolder(folder_);
  Rename(folder_ / kUnfinishedName, folder_ / kManifestName);
  renamed_ = true;
  SyncFolder(folder_);
  for (const fs::path& folder : made_folders_) SyncFolder(folder.parent_path());
  finished_ = true;
}

SnapshotReader::SnapshotReader(fs::path folder) : folder_(std::move(folder)) {
  const std::string name = NameOf(folder_);
  if (std::error_code error; !fs::is_directory(folder_, error)) {
    throw BadInput("there is no snapshot at {}: {}", name,
                   error ? error.message() : "it is not a folder; `import` reads exports");
  }
  if (!Exists(folder_ / kManifestName)) {
    if (Exists(folder_ / kUnfinishedName)) {
      throw BadInput("the snapshot in {} is unfinished: it was interrupted, or is being written",
                     name);
    }
    throw BadInput(
        "{} has no manifest, so it is {}", name,
        Exists(ArcPath(folder_, ArcId{0})) ? "a damaged or unfinished snapshot" : "not a snapshot");
  }
  const File file = File::Open(folder_ / kManifestName);
  const std::uint64_t size = file.Size();
  if (size > kManifestBytesMax) throw Damaged(file.name(), "is far too long");
  const Buffer bytes(size);
  file.ReadAt(0, {bytes.data(), bytes.size()});
  manifest_ = DecodeManifest(bytes.Share(), file.name());
}

void SnapshotReader::Read(Visitor visit) const {
  for (std::uint32_t arc = 0; arc < manifest_.arcs.size(); ++arc) ReadArc(ArcId{arc}, visit);
}

void SnapshotReader::ReadArc(ArcId arc, Visitor visit) const {
  const fs::path path = ArcPath(folder_, arc);
  if (!Exists(path)) throw Damaged(NameOf(path), "is missing");
  const File file = File::Open(path);
  const Manifest::ArcFile& expected = manifest_.arcs[Raw(arc)];
  if (file.Size() != expected.bytes) {
    throw Damaged(file.name(), fmt::format("has {} bytes, not {}", file.Size(), expected.bytes));
  }
  Checksum checksum;
  for (std::uint64_t offset = 0; offset < expected.bytes;) {
    const auto bad_block = [&file, offset] {
      return Damaged(file.name(), fmt::format("has a bad block at byte {}", offset));
    };
    const auto read = [&](std::size_t size) {
      if (size > kPayloadBytesMax || size > expected.bytes - offset) throw bad_block();
      const Buffer buffer(size);
      file.ReadAt(std::exchange(offset, offset + size), {buffer.data(), size});
      checksum.Add({buffer.data(), size});
      return buffer.Share();
    };
    const auto header = ByteReader(read(sizeof(BlockHeader)).span()).Get<BlockHeader>();
    const worker::Page page{header.rows, header.width, read(header.bytes)};
    ByteReader in(page.bytes.span());
    in.GetArray<Key>(page.rows);
    in.GetArray<float>(page.rows, page.width);
    if (!in.done() || page.rows == 0) throw bad_block();
    const auto table = manifest_.tables.find(TableId{header.table});
    if (table == manifest_.tables.end()) continue;  // It was dropped during the snapshot.
    const TableSpec& spec = table->second;
    if (page.width < spec.dim ||
        (spec.dense() && std::ranges::max(page.keys()) >= spec.dense_size)) {
      throw bad_block();
    }
    visit(table->first, page);
  }
  if (checksum.value() != expected.checksum) {
    throw Damaged(file.name(), "does not match its checksum");
  }
}

}  // namespace cr::backup
