#pragma once

#include <string>
#include <vector>

namespace cr::membership {

struct EtcdOptions {
  std::vector<std::string> urls;  // None: the manager keeps the map in its own folder.
};

}  // namespace cr::membership
