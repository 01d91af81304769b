#pragma once

#include "cli/monitor/subject.h"
#include "server/frontend/lane_stats.h"

namespace cr::cli {

// A server's metrics and readiness, from all of its lanes together.
class ServerSubject final : public PostedSubject<server::LaneStats> {
 public:
  // A `memory_limit` of zero means that there is no limit.
  ServerSubject(std::uint32_t lanes, std::uint64_t memory_limit)
      : PostedSubject(lanes), memory_limit_(memory_limit) {}

  std::string_view role() const override { return "server"; }
  std::string Unready() const override;
  void Write(Exposition& page) const override;

 private:
  const std::uint64_t memory_limit_;
};

}  // namespace cr::cli
