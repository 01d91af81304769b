#include "membership/servers/plugins.h"

#include <algorithm>
#include <set>

#include "membership/state/plurals.h"

namespace cr::membership {
namespace {

bool Has(const std::vector<std::string>& updaters, const UpdaterSpec& updater) {
  return IsBuiltIn(updater) || std::binary_search(updaters.begin(), updaters.end(), updater.name);
}

}  // namespace

Status CheckServersHave(const ClusterMap& map, const UpdaterSpec& updater) {
  std::vector<std::string> lacking;
  std::set<std::string> offered;
  bool any_down = false;
  for (const auto& [id, server] : map.servers) {
    offered.insert(server.updaters.begin(), server.updaters.end());
    if (Has(server.updaters, updater)) continue;
    lacking.push_back(fmt::format("{} ({}{})", Raw(id), server.address, server.up ? "" : ", down"));
    any_down |= !server.up;
  }
  if (lacking.empty()) return Ok();
  if (offered.contains(updater.name)) {
    return Fail(Code::kFailedPrecondition,
                "the updater '{}' is missing on {}; start every server with its --plugin{}",
                updater.name, Named("server", lacking),
                any_down ? ", and drain those that are gone for good" : "");
  }
  std::string names = BuiltInUpdaterNames();
  for (const std::string& name : offered) names += ", " + name;
  return Fail(Code::kInvalidArgument, "there is no updater '{}'; choose from {}", updater.name,
              names);
}

Status CheckServes(const ClusterMap& map, const std::vector<std::string>& updaters) {
  for (const auto& [id, table] : map.tables) {
    if (Has(updaters, table.spec.updater)) continue;
    return Fail(Code::kFailedPrecondition,
                "the table '{}' uses the updater '{}', which this server lacks; start it with that "
                "--plugin, or drop the table",
                table.spec.name, table.spec.updater.name);
  }
  return Ok();
}

}  // namespace cr::membership
