#include "membership/etcd/folder.h"

#include <absl/strings/str_join.h>

#include <sstream>
#include <utility>

#include "core/base/log.h"
#include "storage/keys.h"
#include "storage/map_log.h"

namespace cr::membership::etcd {
namespace {

constexpr char kMarkKey[] = "etcd";
constexpr char kMoving[] = "moving";  // etcd may or may not have the folder's map.
constexpr char kMoved[] = "moved";
constexpr char kLogName[] = "manager";  // The name that MapStore gives its log.

// The folder's mark, which is stored as a line of text.
struct StoredMark {
  std::string stage;          // Empty if there is no mark.
  std::uint64_t cluster = 0;  // The cluster whose map was moved, if any.
  std::string place;
};

Result<StoredMark> ReadMark(storage::Disk& disk, const std::string& dir) {
  StoredMark mark;
  bool valid = true;
  const auto parse = [&](std::string_view, const Result<Bytes>& value) {
    std::istringstream in(value.ok() ? std::string(value->text()) : "");
    valid = std::getline(in >> mark.stage >> mark.cluster >> std::ws, mark.place) &&
            (mark.stage == kMoving || mark.stage == kMoved);
    return false;
  };
  const Status status =
      disk.Scan(storage::Space::kMeta, kMarkKey, storage::KeyAfter(kMarkKey), parse);
  if (!status.ok() && !absl::IsDataLoss(status)) return status;
  if (status.ok() && valid) return mark;
  return Fail(Code::kDataLoss,
              "the folder {} is damaged; start the manager on an empty --dir with --recover", dir);
}

Result<ClusterMap> MapIn(storage::Disk& disk) {
  const Result<MapCache> stored = storage::MapLog(kLogName).Load(disk);
  if (stored.ok()) return stored->map();
  if (!absl::IsDataLoss(stored.status())) return stored.status();
  return Fail(Code::kDataLoss, "{}; start the manager with --recover", MessageOf(stored.status()));
}

}  // namespace

Status CheckNeverUsedWithEtcd(storage::Disk& folder, const std::string& dir) {
  const Result<StoredMark> mark = ReadMark(folder, dir);
  if (!mark.ok() || mark->stage.empty()) return mark.status();
  return Fail(Code::kFailedPrecondition,
              "the map of the folder {} is kept under {}; give --etcd, or, to leave etcd, stop "
              "every manager and start one on an empty --dir with --recover",
              dir, mark->place);
}

Folder::Folder(storage::Disk& disk, std::string dir, const EtcdOptions& options)
    : disk_(disk),
      dir_(std::move(dir)),
      place_(fmt::format("{} in etcd at {}", options.prefix, absl::StrJoin(options.urls, ","))) {}

Result<bool> Folder::Reconcile(storage::Disk& store, bool recover, bool rival_leads) {
  const Result<StoredMark> mark = ReadMark(disk_, dir_);
  if (!mark.ok()) return mark.status();
  const auto settle = [&](ClusterId cluster) -> Result<bool> {
    if (mark->stage != kMoved) CR_RETURN_IF_ERROR(Mark(kMoved, cluster));
    return false;
  };
  if (recover) return settle({});
  if (mark->stage == kMoved && mark->cluster == 0) return false;

  const Result<ClusterMap> theirs = MapIn(store);
  if (!theirs.ok()) return theirs.status();
  if (mark->stage == kMoved) {
    if (Raw(theirs->cluster) == mark->cluster) return false;
    return Fail(Code::kFailedPrecondition,
                "the folder {} has moved cluster {:016x} to {}, but that cluster is not under {}; "
                "check --etcd and --etcd-prefix, or use --recover if etcd has lost it",
                dir_, mark->cluster, mark->place, place_);
  }

  Result<ClusterMap> ours = MapIn(disk_);
  if (!ours.ok()) return ours.status();
  if (!ours->known()) return settle({});
  if (theirs->cluster == ours->cluster) {
    if (theirs->DescendsFrom(ours->run(), ours->version)) return settle(ours->cluster);
    return Fail(Code::kFailedPrecondition,
                "the map in the folder {} has changes that the one under {} lacks; choose another "
                "--etcd-prefix, or use --recover",
                dir_, place_);
  }
  // A map that never had a server may be overwritten: a standby that was started too early left it.
  if (theirs->root.last_server != ServerId{}) {
    return Fail(Code::kFailedPrecondition,
                "the folder {} holds cluster {:016x}, but cluster {:016x} is under {}; choose "
                "another --etcd-prefix, or an empty --dir to be a standby of that cluster",
                dir_, Raw(ours->cluster), Raw(theirs->cluster), place_);
  }
  // A rival is tolerated after an interrupted move, since its lease may be that of this manager's
  // previous run.
  if (rival_leads && mark->stage.empty()) {
    return Fail(Code::kFailedPrecondition,
                "cannot move the map in the folder {} while another manager leads under {}; stop "
                "the others, and start this one first",
                dir_, place_);
  }
  map_ = *std::move(ours);
  return true;
}

Status Folder::MoveTo(storage::Disk& store) {
  CR_RETURN_IF_ERROR(Mark(kMoving, map_.cluster));
  storage::WriteBatch batch;
  storage::MapLog(kLogName).Replace(map_, batch);
  CR_RETURN_IF_ERROR(store.WriteNow(std::move(batch)));
  CR_RETURN_IF_ERROR(Mark(kMoved, map_.cluster));
  Log(LogLevel::kInfo, "moved version {} of the map of cluster {:016x} from {} to {}",
      Raw(map_.version), Raw(map_.cluster), dir_, place_);
  map_ = {};
  return Ok();
}

Status Folder::Mark(const char* stage, ClusterId cluster) {
  const Bytes line = Bytes::Copy(fmt::format("{} {} {}", stage, Raw(cluster), place_));
  return disk_.WriteNow({.puts = {{storage::Space::kMeta, kMarkKey, {line}}}, .sync = true});
}

}  // namespace cr::membership::etcd
