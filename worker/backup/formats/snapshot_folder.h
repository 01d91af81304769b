#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/map/cluster_map.h"
#include "worker/backup/formats/file.h"
#include "worker/link/op.h"

// A snapshot on disk, as docs/snapshots.md lays it out. Nothing here needs a cluster. Whatever is
// wrong with a snapshot that is read is thrown as chainring::InvalidArgument.
namespace cr::backup {

// Version 1 differs only in that its records of tables have fewer fields.
inline constexpr std::uint64_t kSnapshotVersion = 2;

using TableSpecs = std::map<TableId, TableSpec>;
std::vector<std::string> NamesOf(const TableSpecs& tables);

struct Manifest {
  struct ArcFile {
    std::uint64_t bytes = 0;
    std::uint64_t checksum = 0;
  };

  std::uint64_t bytes() const;

  std::int64_t began = 0;  // In seconds since 1970.
  std::vector<ArcFile> arcs;
  TableSpecs tables;
  std::vector<InputInfo> inputs;  // Of those tables.
};

Bytes EncodeManifest(const Manifest& manifest);
// `name` is for messages.
Manifest DecodeManifest(const Bytes& bytes, const std::string& name);

// Fills a folder that is new or empty. Unless it finishes, it takes away all that it has made.
class SnapshotWriter {
 public:
  explicit SnapshotWriter(std::filesystem::path folder);
  SnapshotWriter(const SnapshotWriter&) = delete;
  ~SnapshotWriter();

  // Throws away what the arc has so far.
  void Begin(ArcId arc);
  void Add(ArcId arc, TableId table, const worker::Page& page);
  void End(ArcId arc);
  // Once all arcs have ended: sets `manifest.arcs`, and makes the snapshot complete and durable.
  void Finish(Manifest& manifest, absl::FunctionRef<void()> check_interruption);

 private:
  struct OpenArc {
    File file;
    Checksum checksum;
    std::uint64_t bytes = 0;
  };

  void Claim();
  void Remove() noexcept;

  const std::filesystem::path folder_;
  std::vector<std::filesystem::path> made_folders_;  // The innermost first.
  std::optional<File> manifest_;
  std::map<ArcId, OpenArc> open_;
  std::map<ArcId, Manifest::ArcFile> files_;  // Every one that it has made.
  bool renamed_ = false;
  bool finished_ = false;
};

class SnapshotReader {
 public:
  // Reads the manifest.
  explicit SnapshotReader(std::filesystem::path folder);

  const Manifest& manifest() const { return manifest_; }
  // Visits every page of the manifest's tables. A file's checksum is known only at its end, so
  // pages can be trusted only once this has returned.
  using Visitor = absl::FunctionRef<void(TableId table, const worker::Page& page)>;
  void Read(Visitor visit) const;

 private:
  void ReadArc(ArcId arc, Visitor visit) const;

  const std::filesystem::path folder_;
  Manifest manifest_;
};

}  // namespace cr::backup
