// Both sides of the handshake, with a third party between them who may change, cut or replace any
// message, and has no secret.
#include <algorithm>
#include <array>
#include <string>

#include "tests/fuzz/choices.h"
#include "transport/stream/handshake.h"

namespace cr::transport {
namespace {

using testing::Choices;

constexpr std::array<const char*, 4> kSecrets{"", "full", "read", "wrong"};

// Says whether the message arrived as it was sent.
bool Pass(Choices& input, Handshake& from, Handshake& to) {
  const std::string sent(from.TakeOutput().text());
  std::string bytes = sent;
  const std::size_t meddling = input.Between(0, 3);
  if (meddling == 1) bytes = input.Text();
  if (meddling == 2 && !bytes.empty()) {
    char& changed = bytes[input.Between(0, bytes.size() - 1)];
    changed = static_cast<char>(changed ^ input.Any<char>());
  }
  for (std::size_t at = 0; at < bytes.size() && to.pending();) {
    const std::span<std::byte> space = to.Space();
    CR_CHECK(!space.empty());
    const std::size_t most = std::min(space.size(), bytes.size() - at);
    const std::size_t size = most - input.Between(0, most - 1);
    at += bytes.copy(reinterpret_cast<char*>(space.data()), size, at);
    to.Commit(size);
  }
  return bytes == sent;
}

void Fuzz(Choices input) {
  const std::string shown = kSecrets[input.Between(0, kSecrets.size() - 1)];
  const std::string needed = input.Yes() ? "full" : "";
  const bool readers = !needed.empty() && input.Yes();
  const auto lane = static_cast<std::uint32_t>(input.Between(0, 2));
  const bool full = input.Yes();
  Handshake connecting = Handshake::Connecting(shown, lane);
  Handshake accepting = Handshake::Accepting(needed, 2);
  if (readers) accepting.AdmitReaders("read");
  // With no secret given, the accepting side may ask for its user's, which the other may have.
  const bool closed = needed.empty() && input.Yes();
  const bool same_user = input.Yes();
  if (closed) accepting.RequireUserSecret("user", 1);
  connecting.ChooseSecretWith([&](std::optional<std::uint32_t> fingerprint) {
    return std::string(fingerprint && same_user ? "user" : "");
  });
  accepting.SetOccupancy(full ? 8 : 0, 8);

  bool untouched = true;
  for (int round = 0; round < 2; ++round) {
    untouched = Pass(input, connecting, accepting) && untouched;
    untouched = Pass(input, accepting, connecting) && untouched;
  }
  const bool reader = readers && shown == "read";
  const bool due = (shown == needed || reader) && (!closed || same_user) && lane < 2 && !full;
  if (untouched) CR_CHECK(connecting.passed() == due && accepting.passed() == due);
  if (accepting.passed()) CR_CHECK(accepting.lane() < 2);
  if ((closed || !needed.empty()) && accepting.passed()) {
    CR_CHECK(due && accepting.read_only() == reader);
  }
  if (!shown.empty() && connecting.passed()) CR_CHECK(due && accepting.passed());
}

}  // namespace
}  // namespace cr::transport

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  cr::transport::Fuzz({bytes, size});
  return 0;
}
