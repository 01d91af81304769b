#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/base/status.h"

namespace cr::transport {

// Returns a short hash that tells users' secrets apart. It is safe to send, since they are random.
std::uint32_t FingerprintOf(const std::string& secret);

// Returns the folders that may hold this user's secret, best first: in the account's home, in
// $HOME, in /tmp and in /dev/shm. The account's home comes first since it is the same in every
// environment.
std::vector<std::string> UserSecretFolders();

// Finds the secrets that protect a user's loopback clusters when no secret is given. Each is a file
// called `secret`, and is trusted only if it and its folder belong to the user and are closed to
// all others. Not thread-safe.
class UserSecrets {
 public:
  // What is known of an accepting process that was given no secret, once it has greeted.
  struct Peer {
    bool loopback = false;
    std::optional<uid_t> user;  // Empty if the kernel does not say.
    // Identifies the user's secret that the peer asks for.
    std::optional<std::uint32_t> fingerprint;
  };

  // An empty `folders` means those of UserSecretFolders, which are looked up only when needed.
  explicit UserSecrets(std::vector<std::string> folders = {}) : folders_(std::move(folders)) {}

  // Returns the secret in the first usable folder, for a process that is to listen, and creates it
  // if it is missing. Processes that race to create it all get the same one.
  Result<std::string> ReadOrCreate();
  // Lets SecretFor find this secret even if its file is removed.
  void Remember(std::string secret) { known_.push_back(std::move(secret)); }

  // Returns the secret with which to answer `peer`, or "" if the peer is open to all. On loopback
  // any user can take a free port, and then pose as the cluster or relay to it. So a peer there is
  // refused unless it is this user's or root's, or is open to all and `insecure` is set. A
  // refusal's message is to follow the peer's name.
  Result<std::string> SecretFor(const Peer& peer, bool insecure);

 private:
  const std::vector<std::string>& folders();
  std::optional<std::string> Find(std::uint32_t fingerprint);

  std::vector<std::string> folders_;
  std::vector<std::string> known_;
};

}  // namespace cr::transport
