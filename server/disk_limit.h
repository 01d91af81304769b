#pragma once

#include <string>

#include "server/lane/lane.h"

namespace cr::server {

DiskGauge MakeDiskGauge(std::string dir);

}  // namespace cr::server
