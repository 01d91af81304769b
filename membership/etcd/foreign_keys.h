#pragma once

#include "core/base/status.h"
#include "membership/etcd/gateway.h"

namespace cr::membership::etcd {

// Whether etcd holds any key that belongs to no Chainring cluster, `at` a revision or now. Clusters
// need no history, so those that share an etcd may compact it for each other. Fails if etcd does
// not show all of its keys.
Result<bool> HoldsForeignKeys(Gateway& gateway, Revision at = {});

}  // namespace cr::membership::etcd
