#include "core/map/map_codec.h"

#include <algorithm>
#include <optional>

#include "core/base/limits.h"
#include "core/map/wire_enum.h"
#include "core/proto/map.pb.h"

namespace cr {
namespace {

using Update = pb::MapUpdate;
using cr::Decode;
using cr::Encode;

void Encode(const MapRoot& root, Update::Root& out) {
  const Settings& settings = root.settings;
  out.set_arcs(settings.arcs);
  out.set_replicas(settings.replicas);
  out.set_min_copies(settings.min_copies);
  out.set_durability(Raw(settings.durability));
  out.set_flush_us(settings.flush_interval.count());
  out.set_failure_timeout_us(settings.failure_timeout.count());
  out.set_copy_bytes_per_second(settings.copy_bytes_per_second);
  out.set_last_server(Raw(root.last_server));
  out.set_last_table(Raw(root.last_table));
  out.set_last_group(Raw(root.last_group));
  out.set_last_input(Raw(root.last_input));
  out.set_rollback_version(Raw(root.rollback.version));
  out.set_rollback_arc(Raw(root.rollback.arc));
  for (const ArcId arc : root.rollback.unacknowledged) out.add_rollback_unacknowledged(Raw(arc));
  for (const ManagerRun& run : root.runs) {
    Update::Root::Run& added = *out.add_runs();
    added.set_id(run.id);
    added.set_first(Raw(run.first));
    added.set_recovered(run.recovered);
  }
}

Result<MapRoot> Decode(const Update::Root& in) {
  MapRoot root{
      {in.arcs(), in.replicas(), in.min_copies(), ToEnum<Durability>(in.durability()),
       Duration(in.flush_us()), Duration(in.failure_timeout_us()), in.copy_bytes_per_second()},
      ServerId{in.last_server()},
      TableId{in.last_table()},
      GroupId{in.last_group()},
      {MapVersion{in.rollback_version()}, ArcId{in.rollback_arc()}}};
  for (const auto& run : in.runs()) {
    root.runs.push_back({run.id(), MapVersion{run.first()}, run.recovered()});
  }
  root.last_input = InputId{in.last_input()};
  for (const std::uint32_t arc : in.rollback_unacknowledged()) {
    root.rollback.unacknowledged.push_back(ArcId{arc});
  }
  CR_RETURN_IF_ERROR(Check(root.settings));
  return root;
}

void Encode(const ServerInfo& server, Update::Server& out) {
  out.set_disk(Raw(server.disk));
  out.set_incarnation(Raw(server.incarnation));
  out.set_address(server.address);
  out.set_zone(server.zone);
  out.set_lanes(server.lanes);
  out.set_pid(server.pid);
  out.set_verbs(server.verbs);
  out.set_up(server.up);
  out.set_draining(server.draining);
  out.set_start(Raw(server.start));
  for (const std::string& updater : server.updaters) out.add_updaters(updater);
}

Result<ServerInfo> Decode(const Update::Server& in) {
  if (in.lanes() == 0 || in.lanes() > kLanesMax) {
    return Fail(Code::kInvalidArgument, "server {} has {} threads", in.id(), in.lanes());
  }
  return ServerInfo{DiskId{in.disk()},
                    Incarnation{in.incarnation()},
                    in.address(),
                    in.zone(),
                    in.lanes(),
                    in.pid(),
                    in.verbs(),
                    in.up(),
                    in.draining(),
                    {in.updaters().begin(), in.updaters().end()},
                    StartId{in.start() != 0 ? in.start() : in.incarnation()}};
}

void Encode(const TableInfo& table, Update::Table& out) {
  Encode(table.spec, *out.mutable_spec());
  out.set_lineage(Raw(table.lineage));
}

Result<TableInfo> Decode(const Update::Table& in) {
  Result<TableSpec> spec = cr::Decode(in.spec());
  if (!spec.ok()) return spec.status();
  return TableInfo{*std::move(spec), TableId{in.lineage()}};
}

void Encode(const SessionInfo& session, Update::Session& out) {
  out.set_label(session.label);
  out.set_timeout_us(session.timeout.count());
  out.set_group(Raw(session.group));
  out.set_opened(Raw(session.opened));
}

Result<SessionInfo> Decode(const Update::Session& in) {
  return SessionInfo{in.label(), Duration(in.timeout_us()), GroupId{in.group()},
                     MapVersion{in.opened()}};
}

void Encode(const GroupInfo& group, Update::Group& out) {
  out.set_name(group.name);
  out.set_size(group.size);
  out.set_started(group.started);
  out.set_barriers_passed(group.barriers_passed);
  for (const WorkerInfo& worker : group.workers) {
    Update::Group::Worker& added = *out.add_workers();
    added.set_session(Raw(worker.session));
    added.set_rank(worker.rank);
    added.set_start(worker.start);
    added.set_suspended(worker.suspended);
  }
  for (const TableId table : group.tables) out.add_tables(Raw(table));
  for (const LostRank& lost : group.lost) {
    Update::Group::LostRank& added = *out.add_lost();
    added.set_rank(lost.rank);
    added.set_label(lost.label);
  }
  out.set_failed(group.failed);
}

Result<GroupInfo> Decode(const Update::Group& in) {
  GroupInfo group{in.name(), in.size(), in.started(), in.barriers_passed()};
  for (const auto& worker : in.workers()) {
    if (worker.start() < 0 ||
        (!group.workers.empty() && worker.rank() <= group.workers.back().rank)) {
      return Fail(Code::kInvalidArgument, "rank {} of group {} is malformed", worker.rank(),
                  in.id());
    }
    group.workers.push_back(
        {SessionId{worker.session()}, worker.rank(), worker.start(), worker.suspended()});
  }
  for (const std::uint32_t table : in.tables()) group.tables.push_back(TableId{table});
  for (const auto& lost : in.lost()) group.lost.push_back({lost.rank(), lost.label()});
  group.failed = in.failed();
  if (group.failed && group.lost.empty()) {
    return Fail(Code::kInvalidArgument, "group {} has failed but has lost no rank", in.id());
  }
  return group;
}

void Encode(const Chain& chain, Update::Chain& out) {
  out.set_epoch(Raw(chain.epoch));
  for (const Member& member : chain.members) {
    CR_CHECK(!out.last_is_syncing());
    out.add_servers(Raw(member.server));
    out.add_incarnations(Raw(member.incarnation));
    out.set_last_is_syncing(!member.in_sync);
  }
  for (const ServerId server : chain.target) out.add_target(Raw(server));
  for (const PastRevival& revival : chain.revivals) {
    Update::Chain::Revival& added = *out.add_revivals();
    added.set_epoch(Raw(revival.epoch));
    added.set_birth(Raw(revival.position.birth));
    added.set_index(Raw(revival.position.index));
    added.set_kind(Raw(revival.kind));
  }
}

Result<Chain> Decode(const Update::Chain& in) {
  const Status malformed =
      Fail(Code::kInvalidArgument, "the chain of arc {} is malformed", in.arc());
  const int size = in.servers_size();
  if (size != in.incarnations_size() || size > static_cast<int>(4 * kReplicasMax) ||
      (in.last_is_syncing() && size < 2)) {
    return malformed;
  }
  Chain chain{Epoch{in.epoch()}};
  for (int i = 0; i < size; ++i) {
    if (chain.Find(ServerId{in.servers(i)}) != nullptr) return malformed;
    chain.members.push_back({ServerId{in.servers(i)}, Incarnation{in.incarnations(i)},
                             i + 1 < size || !in.last_is_syncing()});
  }
  for (const std::uint32_t server : in.target()) chain.target.push_back(ServerId{server});
  for (const Update::Chain::Revival& revival : in.revivals()) {
    if (revival.kind() > Raw(PastRevival::Kind::kOrdered)) return malformed;
    chain.revivals.push_back({Epoch{revival.epoch()},
                              {Epoch{revival.birth()}, DeltaIndex{revival.index()}},
                              ToEnum<PastRevival::Kind>(revival.kind())});
  }
  return chain;
}

template <typename Id, typename Info, typename Messages>
void EncodeRecords(const std::map<Id, Info>& from, const std::map<Id, Info>& to, Messages& out) {
  auto old = from.begin();
  const auto remove_old = [&] {
    auto& removal = *out.Add();
    removal.set_id(Raw((old++)->first));
    removal.set_removed(true);
  };
  for (const auto& [id, info] : to) {
    while (old != from.end() && old->first < id) remove_old();
    if (old != from.end() && old->first == id && (old++)->second == info) continue;
    auto& record = *out.Add();
    record.set_id(Raw(id));
    Encode(info, record);
  }
  while (old != from.end()) remove_old();
}

// Holds the new value of each record that changes, or nullopt for a record that is removed.
template <typename Id, typename Info>
class RecordPatch {
 public:
  // A full map also removes the records that it does not list.
  template <typename Messages>
  Status Read(const Messages& messages, const std::map<Id, Info>& current, bool full_map) {
    if (full_map) {
      for (const auto& [id, info] : current) records_[id];
    }
    for (const auto& message : messages) {
      if (message.id() == 0) return Fail(Code::kInvalidArgument, "a record has no id");
      std::optional<Info>& record = records_[Id{message.id()}];
      if (message.removed()) continue;
      Result<Info> info = Decode(message);
      if (!info.ok()) return info.status();
      record = *std::move(info);
    }
    return Ok();
  }

  // Applies the patch. A second call undoes the first.
  void Swap(std::map<Id, Info>& current) {
    for (auto& [id, record] : records_) {
      std::optional<Info> old;
      if (const auto found = current.find(id); found == current.end()) {
        if (record) current.emplace(id, *std::move(record));
      } else if (record) {
        old = std::exchange(found->second, *std::move(record));
      } else {
        old = std::move(current.extract(found).mapped());
      }
      record = std::move(old);
    }
  }

  // Whether test(old, new) holds for every record that was replaced, after Swap.
  template <typename Test>
  bool AllReplaced(const std::map<Id, Info>& current, Test test) const {
    return std::all_of(records_.begin(), records_.end(), [&](const auto& old) {
      const auto now = current.find(old.first);
      return !old.second || now == current.end() || test(*old.second, now->second);
    });
  }

  std::vector<Id> Ids() const {
    std::vector<Id> ids;
    ids.reserve(records_.size());
    for (const auto& [id, record] : records_) ids.push_back(id);
    return ids;
  }

 private:
  std::map<Id, std::optional<Info>> records_;
};

struct Patch {
  std::optional<MapRoot> root;
  RecordPatch<ServerId, ServerInfo> servers;
  RecordPatch<TableId, TableInfo> tables;
  RecordPatch<SessionId, SessionInfo> sessions;
  RecordPatch<GroupId, GroupInfo> groups;
  RecordPatch<InputId, InputInfo> inputs;
  std::map<ArcId, Chain> chains;

  Status Read(const Update& update, const ClusterMap& map) {
    const bool full_map = update.from_version() == 0;
    if (update.has_root() || full_map) {
      Result<MapRoot> decoded = Decode(update.root());
      if (!decoded.ok()) return decoded.status();
      root = *std::move(decoded);
    }
    const std::uint32_t arcs = root ? root->settings.arcs : map.settings().arcs;
    if (map.known() && arcs != map.settings().arcs) {
      return Fail(Code::kInvalidArgument, "it changes the number of arcs");
    }
    CR_RETURN_IF_ERROR(servers.Read(update.servers(), map.servers, full_map));
    CR_RETURN_IF_ERROR(tables.Read(update.tables(), map.tables, full_map));
    CR_RETURN_IF_ERROR(sessions.Read(update.sessions(), map.sessions, full_map));
    CR_RETURN_IF_ERROR(groups.Read(update.groups(), map.groups, full_map));
    CR_RETURN_IF_ERROR(inputs.Read(update.inputs(), map.inputs, full_map));
    for (const Update::Chain& in : update.chains()) {
      if (in.arc() >= arcs) return Fail(Code::kInvalidArgument, "there is no arc {}", in.arc());
      Result<Chain> chain = Decode(in);
      if (!chain.ok()) return chain.status();
      if (map.known()) {
        const Chain& old = map.chains[in.arc()];
        if (*chain == old) continue;
        if (chain->epoch < old.epoch ||
            (chain->epoch == old.epoch && chain->members != old.members)) {
          return Fail(Code::kInvalidArgument, "arc {} changes without a new epoch", in.arc());
        }
      }
      chains[ArcId{in.arc()}] = *std::move(chain);
    }
    return Ok();
  }

  // Applies the patch. A second call undoes the first, except that a first map keeps its chains.
  void Swap(ClusterMap& map) {
    if (root) std::swap(*root, map.root);
    servers.Swap(map.servers);
    tables.Swap(map.tables);
    sessions.Swap(map.sessions);
    groups.Swap(map.groups);
    inputs.Swap(map.inputs);
    if (map.chains.empty()) map.chains.resize(map.settings().arcs);
    for (auto& [arc, chain] : chains) std::swap(chain, map.chains[Raw(arc)]);
  }
};

bool ServersListed(const Chain& chain, const ClusterMap& map) {
  return std::all_of(chain.members.begin(), chain.members.end(),
                     [&](const Member& member) { return map.servers.contains(member.server); }) &&
         std::all_of(chain.target.begin(), chain.target.end(),
                     [&](ServerId server) { return map.servers.contains(server); });
}

bool ChainsConsistent(const ClusterMap& map, const MapChanges& changes) {
  const auto removed = [&](ServerId server) { return !map.servers.contains(server); };
  if (std::any_of(changes.servers.begin(), changes.servers.end(), removed)) {
    return std::all_of(map.chains.begin(), map.chains.end(),
                       [&](const Chain& chain) { return ServersListed(chain, map); });
  }
  return std::all_of(changes.arcs.begin(), changes.arcs.end(),
                     [&](ArcId arc) { return ServersListed(map.chain(arc), map); });
}

bool GroupsConsistent(const ClusterMap& map) {
  std::vector<SessionId> workers;
  for (const auto& [id, group] : map.groups) {
    for (const WorkerInfo& worker : group.workers) {
      const SessionInfo* session = map.Find(worker.session);
      if (session == nullptr || session->group != id) return false;
      workers.push_back(worker.session);
    }
    for (const TableId table : group.tables) {
      if (!map.tables.contains(table)) return false;
    }
  }
  std::sort(workers.begin(), workers.end());
  const auto in_a_group = [](const auto& session) { return session.second.group != GroupId{}; };
  return std::adjacent_find(workers.begin(), workers.end()) == workers.end() &&
         std::ssize(workers) == std::count_if(map.sessions.begin(), map.sessions.end(), in_a_group);
}

// An update must not change a table's fixed settings, since they give its rows their layout.
bool SameFixedSettings(const TableInfo& before, const TableInfo& after) {
  TableSpec expected = before.spec;
  if (after.spec.updater.settings.contains("lr")) {
    expected.updater.settings["lr"] = after.spec.updater.settings.at("lr");
  }
  if (expected.mode != Mode::kSequential && after.spec.mode != Mode::kSequential) {
    expected.mode = after.spec.mode;
    expected.delay = after.spec.delay;
  }
  expected.name = after.spec.name;
  expected.attributes = after.spec.attributes;
  expected.exports = after.spec.exports;
  expected.given = after.spec.given;
  expected.retention = after.spec.retention;
  expected.erasing_round = after.spec.erasing_round;
  if (!after.spec.staged()) expected.staged_by = {};
  return expected == after.spec;
}

Status Malformed(std::string_view why) {
  return Fail(Code::kInvalidArgument, "a cluster map is malformed: {}", why);
}

}  // namespace

Bytes EncodeUpdate(const ClusterMap& from, const ClusterMap& to) {
  Update update;
  update.set_cluster(Raw(to.cluster));
  update.set_from_version(Raw(from.version));
  update.set_version(Raw(to.version));
  update.set_run(to.run());
  if (!from.known() || from.root != to.root) Encode(to.root, *update.mutable_root());
  EncodeRecords(from.servers, to.servers, *update.mutable_servers());
  EncodeRecords(from.tables, to.tables, *update.mutable_tables());
  EncodeRecords(from.sessions, to.sessions, *update.mutable_sessions());
  EncodeRecords(from.groups, to.groups, *update.mutable_groups());
  EncodeRecords(from.inputs, to.inputs, *update.mutable_inputs());
  for (std::uint32_t arc = 0; arc < to.chains.size(); ++arc) {
    if (from.known() && from.chains[arc] == to.chains[arc]) continue;
    Update::Chain& chain = *update.add_chains();
    chain.set_arc(arc);
    Encode(to.chains[arc], chain);
  }
  return Bytes::Copy(update.SerializeAsString());
}

Result<MapChanges> ApplyUpdate(const Bytes& encoded, ClusterMap& map) {
  Update update;
  if (!update.ParseFromArray(encoded.data(), static_cast<int>(encoded.size()))) {
    return Malformed("it does not parse");
  }
  if (map.known() && update.cluster() != Raw(map.cluster)) {
    return Fail(Code::kFailedPrecondition, "the peer belongs to cluster {:016x}, not to {:016x}",
                update.cluster(), Raw(map.cluster));
  }
  if (update.version() <= Raw(map.version) ||
      (update.from_version() != 0 && update.from_version() != Raw(map.version))) {
    return MapChanges{};
  }

  Patch patch;
  if (const Status read = patch.Read(update, map); !read.ok()) return Malformed(MessageOf(read));
  MapChanges changes{
      true, {}, patch.servers.Ids(), patch.tables.Ids(), patch.sessions.Ids(), patch.groups.Ids()};
  for (const auto& [arc, chain] : patch.chains) changes.arcs.push_back(arc);

  patch.Swap(map);
  const bool groups_untouched =
      changes.tables.empty() && changes.sessions.empty() && changes.groups.empty();
  if (!ChainsConsistent(map, changes) || !(groups_untouched || GroupsConsistent(map)) ||
      !patch.tables.AllReplaced(map.tables, SameFixedSettings)) {
    patch.Swap(map);
    if (!map.known()) map.chains.clear();
    return Malformed("its records contradict each other or the map before it");
  }
  map.cluster = ClusterId{update.cluster()};
  map.version = MapVersion{update.version()};
  return changes;
}

}  // namespace cr
