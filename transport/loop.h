#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/base/network.h"
#include "core/base/status.h"

namespace cr::transport {

class Tls;

enum class Kind { kAuto, kVerbs, kTcp };

struct Options {
  // With kAuto at both ends, one user's processes on a machine share memory. Otherwise verbs is
  // used where an Endpoint offers it, and TCP elsewhere. If verbs fails, only kAuto tries TCP.
  // Without a secret, only kVerbs makes a Listener listen for verbs.
  Kind kind = Kind::kAuto;
  // Both ends must have the same. It also encrypts, over TCP and verbs alike. With none, a Listener
  // is for loopback and admits only its own user: see transport/user_secret.h.
  std::string secret;
  // For the look-up of a name, the connection and its handshake together.
  Duration connect_timeout = std::chrono::seconds(10);
  // A Listener also admits peers that have this secret, and marks their frames read_only. Needs
  // `secret`, and must differ from it.
  std::string read_secret;
  // Certificates, or null. They then encrypt in place of the secret. See transport/stream/tls.h.
  std::shared_ptr<const Tls> tls;
  // What a Listener admits over all its lanes; fewer where `ulimit -n` is low.
  std::uint32_t connections_max = 65536;
  bool plaintext = false;  // The secret only authenticates. Cannot go with `tls`.
  // With no secret, a Listener admits anyone, and such a Listener is trusted whoever runs it.
  bool insecure = false;
};

// The contents of a --secret-file, less trailing white space. Under 16 bytes is an error.
Result<std::string> ReadSecretFile(const std::string& path);

// One event loop with its connections, which drives one Node. Any thread may use it, but one at a
// time; only Post and Wake are thread-safe. Destruction gives connections that the Node has closed
// up to half a second to deliver what was sent, and cuts the others off. Sending a frame that is
// over the limits of core/base/limits.h ends its connection with kResourceExhausted. In a forked
// child an inherited Loop may only be destroyed, which leaves the parent's connections alone.
class Loop : public Network {
 public:
  // Fails, and says why, if options contradict each other, or if kVerbs is asked for and there is
  // no usable device.
  static Result<std::unique_ptr<Loop>> Create(const Options& options);

  // Before the first turn. The Node must outlive the last one.
  virtual void Attach(Node* node) = 0;

  // One turn. Waits for events, at most `wait_max` and not past the next tick, hands the Node all
  // that are ready, runs posted work, calls OnTurnEnd, and writes what was sent.
  virtual void RunOnce(Duration wait_max) = 0;
  // The end of a turn alone, with no look for events: for a driver that called the Node itself.
  virtual void EndTurn() = 0;

  // Runs `work` in a coming turn, in the order posted. Dropped if the loop is destroyed first.
  virtual void Post(std::function<void()> work) = 0;
  // Makes the current or the next RunOnce stop waiting.
  virtual void Wake() = 0;

  // Whether this connection has passed its handshake, and did so over verbs.
  virtual bool UsesVerbs(ConnectionId connection) const = 0;
};

// Accepts connections on one address, over TCP and, as the loops' Options allow, over verbs on the
// same port number. Each goes to the loop of the lane that its peer asked for.
class Listener {
 public:
  // Port 0 picks a free one. Works within the turns of lanes[0], and must be created and destroyed
  // while no lane is in a turn. The loops must outlive it.
  static Result<std::unique_ptr<Listener>> Create(const std::string& address,
                                                  const std::vector<Loop*>& lanes);
  virtual ~Listener() = default;

  // The host as given, with the port that was bound.
  virtual const std::string& address() const = 0;
  virtual bool verbs() const = 0;
};

}  // namespace cr::transport
