#include "server/journal/arc_loader.h"

#include "core/base/limits.h"
#include "core/base/log.h"
#include "core/base/probe.h"
#include "server/journal/store_reader.h"

namespace cr::server {

Status ArcLoader::LoadCheckpoints(std::string_view manifest_prefix) {
  const auto take = [&](std::string_view key, const std::optional<Manifest>& manifest) {
    const ArcId arc{storage::KeySuffix<std::uint32_t>(key)};
    StoredArc* stored = Find(arc);
    if (stored == nullptr) return;
    if (!manifest) return MarkDamaged(arc, *stored);
    stored->manifest = *manifest;
    stored->position = manifest->start;
  };
  CR_RETURN_IF_ERROR(ScanRecords<Manifest>(disk_, manifest_prefix, take));
  for (auto& [arc, entry] : arcs_) {
    StoredArc& stored = entry;
    const auto apply = [&](const Bytes& page) { return Apply(page, stored); };
    if (!ReadPages(disk_, arc, stored.manifest, apply)) MarkDamaged(arc, stored);
  }
  return Ok();
}

bool ArcLoader::Replay(std::uint64_t record, const storage::LoggedDelta& delta) {
  StoredArc* stored = Find(delta.arc);
  if (stored == nullptr || stored->manifest.complete == 0 || record < stored->manifest.log_from) {
    return true;
  }
  if (delta.previous != stored->position || !Apply(delta.body, *stored)) return false;
  stored->position = delta.position;
  return true;
}

Status ArcLoader::Finish() {
  for (auto& [arc, stored] : arcs_) {
    if (stored.position < stored.manifest.through) MarkDamaged(arc, stored);
  }
  return plugin_error_;
}

StoredArc* ArcLoader::Find(ArcId arc) {
  if (Raw(arc) >= map_.chains.size()) return nullptr;
  return &arcs_.try_emplace(arc, arc).first->second;
}

bool ArcLoader::Apply(const Bytes& body, StoredArc& stored) {
  const Status applied = stored.state.Apply(body, map_);
  if (applied.code() == Code::kFailedPrecondition) plugin_error_.Update(applied);
  return applied.ok();
}

void ArcLoader::MarkDamaged(ArcId arc, StoredArc& stored) {
  if (!plugin_error_.ok()) return;
  Log(LogLevel::kWarning, "arc {} is damaged on disk; it will be copied again from its chain",
      Raw(arc));
  Reached(Probe::kArcDamaged);
  stored.state.Clear();
  stored.manifest = {.complete = 0};
  stored.position = {};
  damaged_.insert(arc);
}

Status WriteCheckpoint(storage::Disk& disk, ArcId arc, StoredArc& stored, std::uint64_t generation,
                       std::uint64_t log_from) {
  Manifest& manifest = stored.manifest;
  manifest = {1,        manifest.lossless_since, generation,     0,
              log_from, stored.position,         stored.position};
  ArcState::Pass pass;
  while (std::optional<Bytes> page = stored.state.NextPage(pass, kMiB)) {
    std::string key = PageKey(Raw(arc), generation, manifest.pages++);
    CR_RETURN_IF_ERROR(
        disk.WriteNow({.puts = {{storage::Space::kPages, std::move(key), {*std::move(page)}}}}));
  }
  return Ok();
}

}  // namespace cr::server
