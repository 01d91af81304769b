// The calls of <chainring/chainring.h> that look after a cluster.
#include <chainring/chainring.h>

#include "worker/admin/status_json.h"
#include "worker/api/admin.h"

namespace chainring {
namespace {

template <typename To, typename From>
std::vector<To> Converted(const std::vector<From>& arcs) {
  std::vector<To> converted;
  converted.reserve(arcs.size());
  for (const From arc : arcs) converted.push_back(static_cast<To>(arc));
  return converted;
}

std::vector<cr::ArcId> ReviveArcs(const Client& client, const ReviveOptions& options) {
  const auto arcs = Converted<cr::ArcId>(options.arcs);
  if (options.discard) return cr::worker::DiscardHeldBack(client, arcs);
  if (!options.from_server) return cr::worker::Revive(client, arcs, options.empty);
  // In a request, server 0 means none, which would order a different kind of revival.
  if (*options.from_server == 0) throw InvalidArgument("there is no server 0; ids start at 1");
  return cr::worker::ReviveFrom(client, cr::ServerId{*options.from_server}, arcs);
}

}  // namespace

ClusterStatus Client::Status() const {
  const cr::worker::ClusterReport cluster = cr::worker::GetReport(*this);
  return {cluster.report.healthy, cluster.report.problems, cr::worker::StatusJson(cluster)};
}

void Client::Drain(std::uint32_t server, const std::function<void(const std::string&)>& progress) {
  cr::worker::Drain(*this, cr::ServerId{server}, progress);
}

Verification Client::Verify() const {
  const cr::worker::Verification found = cr::worker::Verify(*this);
  Verification result{found.arcs, found.copies};
  result.differences.reserve(found.differences.size());
  for (const auto& [arc, digests] : found.differences) {
    Verification::Difference difference{cr::Raw(arc)};
    difference.copies.reserve(digests.size());
    for (const cr::worker::Digest& copy : digests) {
      difference.copies.push_back({cr::Raw(copy.server), cr::Raw(copy.index), copy.digest});
    }
    result.differences.push_back(std::move(difference));
  }
  return result;
}

std::vector<std::uint32_t> Client::Revive(const ReviveOptions& options) {
  if (int{options.empty} + int{options.from_server.has_value()} + int{options.discard} > 1) {
    throw InvalidArgument("give only one of `empty`, `from_server` and `discard`");
  }
  return Converted<std::uint32_t>(ReviveArcs(*this, options));
}

std::vector<std::uint32_t> Client::Acknowledge() {
  return Converted<std::uint32_t>(cr::worker::Acknowledge(*this));
}

}  // namespace chainring
