#pragma once

#include <memory>
#include <optional>

#include <chainring/chainring.h>

#include "cli/cluster/flags.h"

namespace cr::cli {

class EmbeddedCluster;

// A client command's way to its cluster: the one at --manager, or one that runs inside this process
// on the folder --dir for as long as this lives.
class Connection {
 public:
  enum class IfNoCluster { kFail, kCreate };  // In the folder.

  explicit Connection(const ClientFlags& flags, IfNoCluster absent = IfNoCluster::kFail);
  // Waits for no write, because a command that succeeds has done so, and one that fails has said
  // why.
  ~Connection();

  chainring::Client& client() { return *client_; }

 private:
  std::unique_ptr<EmbeddedCluster> embedded_;
  std::optional<chainring::Client> client_;
};

}  // namespace cr::cli
