#pragma once

#include "cli/monitor/subject.h"
#include "membership/manager/manager_stats.h"

namespace cr::cli {

// A manager's metrics and readiness. Only the leader describes the cluster.
class ManagerSubject final : public PostedSubject<membership::ManagerStats> {
 public:
  ManagerSubject() : PostedSubject(1) {}

  std::string_view role() const override { return "manager"; }
  std::string Unready() const override;
  void Write(Exposition& page) const override;
};

}  // namespace cr::cli
