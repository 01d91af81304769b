#include "server/lane/hello.h"

#include <algorithm>

#include "core/map/map_follower.h"
#include "core/proto/common.pb.h"
#include "server/frontend/slices.h"

namespace cr::server {

Result<Caller> CheckHello(const Frame& frame, const ClusterMap& map, ServerId self,
                          std::string_view address) {
  pb::Hello hello;
  if (!ParseHeader(frame, hello)) return Fail(Code::kInvalidArgument, "a hello is malformed");
  if (hello.cluster() == 0) {
    if (map.known()) return Caller{.lacks_map = true};
    return Fail(Code::kUnavailable, "the server at {} has yet to hear from a manager", address);
  }
  // The caller may retry: servers come and go at one address, so its map may just be behind.
  if (ClusterId{hello.cluster()} != map.cluster) {
    return Fail(Code::kUnavailable, "the server at {} belongs to another cluster", address);
  }
  const auto is_callers_run = [&](const ManagerRun& run) { return run.id == hello.run(); };
  if (std::ranges::none_of(map.root.runs, is_callers_run) ||
      !map.DescendsFrom(hello.run(), frame.map_version)) {
    return ForeignMap();
  }
  if (hello.server() == 0) return Caller{};
  if (frame.read_only) return ReadOnly();
  if (ServerId{hello.to_server()} != self) {
    return Fail(Code::kUnavailable, "the server at {} is not server {}", address,
                hello.to_server());
  }
  return Caller{ServerId{hello.server()}, hello.lane()};
}

Status NotAManager(std::string_view address) {
  return Fail(Code::kFailedPrecondition,
              "{} is a server, not a manager; give the address that the manager listens on",
              address);
}

}  // namespace cr::server
