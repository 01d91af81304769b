#include "server/journal/arc_loader.h"

#include "core/base/limits.h"
#include "core/base/log.h"
#include "core/base/probe.h"
#include "server/cold/cold_write.h"
#include "server/journal/format_1.h"
#include "server/journal/store_reader.h"

namespace cr::server {

Status ArcLoader::LoadCheckpoints() {
  CR_RETURN_IF_ERROR(ScanRecords<Manifest>(
      disk_, kManifestPrefix, [&](auto key, auto manifest) { TakeManifest(key, manifest); }));
  return LoadPages();
}

Status ArcLoader::LoadCheckpointsOfFormat1() {
  const auto take = [&](std::string_view key, const std::optional<format_1::Manifest>& old) {
    TakeManifest(key, old ? std::optional(old->Migrated()) : std::nullopt);
  };
  CR_RETURN_IF_ERROR(ScanRecords<format_1::Manifest>(disk_, format_1::kManifestPrefix, take));
  return LoadPages();
}

void ArcLoader::TakeManifest(std::string_view key, const std::optional<Manifest>& manifest) {
  const ArcId arc{storage::KeySuffix<std::uint32_t>(key)};
  StoredArc* stored = Find(arc);
  if (stored == nullptr) return;
  if (!manifest) return MarkDamaged(arc, *stored);
  stored->manifest = *manifest;
  stored->position = manifest->start;
  manifest->complete != 0 ? OpenColdRows(arc, *stored) : stored->state.Clear();
}

Status ArcLoader::LoadPages() {
  for (auto& [arc, entry] : arcs_) {
    StoredArc& stored = entry;
    const auto apply = [&](const Bytes& page) {
      return Apply(page, stored, ArcState::ColdRecords::kLeaveOut);
    };
    const Result<bool> sound = ReadPages(disk_, arc, stored.manifest, stored.state, apply);
    CR_RETURN_IF_ERROR(sound.status());
    if (!*sound) MarkDamaged(arc, stored);
  }
  return Ok();
}

void ArcLoader::OpenColdRows(ArcId arc, StoredArc& stored) {
  const auto cold = std::make_shared<ColdRows>(ColdCopy{arc, stored.manifest.cold_generation});
  const Result<std::optional<Position>> through = ReadStoredThrough(*disk_.cold(), cold->copy());
  error_.Update(through.status());
  if (through.ok() && *through) cold->OnLoaded(**through);
  stored.state.Clear(cold);
}

bool ArcLoader::Replay(std::uint64_t record, const storage::LoggedDelta& delta) {
  StoredArc* stored = Find(delta.arc);
  if (stored == nullptr || stored->manifest.complete == 0 || record < stored->manifest.log_from) {
    return true;
  }
  const bool on_disk = delta.position <= stored->state.cold()->frozen_through();
  if (delta.previous != stored->position ||
      !Apply(delta.body, *stored,
             on_disk ? ArcState::ColdRecords::kLeaveOut : ArcState::ColdRecords::kApply)) {
    return false;
  }
  stored->position = delta.position;
  return true;
}

Status ArcLoader::Finish() {
  for (auto& [arc, stored] : arcs_) {
    // Like the pages, the cold rows are no consistent cut without the deltas that they show.
    const Position cold = stored.state.cold()->frozen_through().value_or(Position{});
    if (stored.position < std::max(stored.manifest.through, cold) ||
        cold < stored.manifest.cold_through) {
      MarkDamaged(arc, stored);
    }
  }
  return error_;
}

StoredArc* ArcLoader::Find(ArcId arc) {
  if (Raw(arc) >= map_.chains.size()) return nullptr;
  const auto [entry, added] = arcs_.try_emplace(arc, arc);
  if (added) OpenColdRows(arc, entry->second);
  return &entry->second;
}

bool ArcLoader::Apply(const Bytes& body, StoredArc& stored, ArcState::ColdRecords cold_records) {
  const Status applied = stored.state.Apply(body, map_, cold_records);
  if (applied.code() == Code::kFailedPrecondition) error_.Update(applied);
  return applied.ok();
}

void ArcLoader::MarkDamaged(ArcId arc, StoredArc& stored) {
  if (!error_.ok()) return;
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
  ColdRows& cold = *stored.state.cold();
  if (cold.unfrozen_bytes() > 0) {
    CR_RETURN_IF_ERROR(
        WriteCold(*disk.cold(), {{{cold.copy(), stored.position, cold.Freeze(stored.position)}}}));
    cold.OnStored();
  }
  Manifest& manifest = stored.manifest;
  manifest = {.lossless_since = manifest.lossless_since,
              .generation = generation,
              .log_from = log_from,
              .start = stored.position,
              .through = stored.position,
              .cold_generation = cold.copy().generation,
              .cold_through = cold.frozen_through().value_or(Position{})};
  stored.state.MarkAllSaved();
  ArcState::Pass pass;
  while (std::optional<Bytes> page = stored.state.NextPage(pass, kMiB)) {
    manifest.bytes += page->size();
    std::string key = PageKey(Raw(arc), generation, manifest.pages++);
    CR_RETURN_IF_ERROR(
        disk.WriteNow({.puts = {{storage::Space::kPages, std::move(key), {*std::move(page)}}}}));
  }
  return Ok();
}

}  // namespace cr::server
