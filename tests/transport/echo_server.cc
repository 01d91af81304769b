// Usage: ADDRESS auto|verbs. Prints the address that it bound, and sends every frame back. It ends
// with the process that started it.

#include <unistd.h>

#include <cstdio>

#include "core/base/limits.h"
#include "transport/loop.h"

namespace cr::transport {
namespace {

class Echo final : public Node {
 public:
  explicit Echo(Network& network) : network_(network) {}

  void OnAccepted(ConnectionId) override {}
  void OnFrame(ConnectionId connection, Frame frame) override {
    network_.Send(connection, {frame.type, frame.map_version, std::string(frame.header.text()),
                               std::vector{frame.payload}});
  }
  void OnClosed(ConnectionId, const Status&) override {}
  void OnTick(Duration) override {}
  void OnTurnEnd() override {}

 private:
  Network& network_;
};

Status Serve(const std::string& address, const std::string& transport) {
  const pid_t parent = getppid();
  const Result<std::unique_ptr<Loop>> loop =
      Loop::Create({.kind = transport == "verbs" ? Kind::kVerbs : Kind::kAuto, .insecure = true});
  if (!loop.ok()) return loop.status();
  Echo echo(**loop);
  (*loop)->Attach(&echo);
  const Result<std::unique_ptr<Listener>> listener = Listener::Create(address, {loop->get()});
  if (!listener.ok()) return listener.status();
  std::puts((*listener)->address().c_str());
  std::fclose(stdout);
  while (getppid() == parent) (*loop)->RunOnce(kTickInterval);
  return Ok();
}

}  // namespace
}  // namespace cr::transport

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const cr::Status status = cr::transport::Serve(argv[1], argv[2]);
  if (!status.ok()) std::fprintf(stderr, "%s\n", cr::MessageOf(status).c_str());
  return status.ok() ? 0 : 1;
}
