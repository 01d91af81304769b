#include "worker/pslite/links.h"

#include <algorithm>

#include "core/base/limits.h"

namespace cr::pslite {
namespace {

constexpr Duration kWatchInterval = std::chrono::milliseconds(250);

}  // namespace

ConnectionId Links::Connect(const Endpoint& endpoint) {
  return links_.try_emplace(network_.Connect(endpoint)).first->first;
}

void Links::Watch(ConnectionId connection, Duration silence_max) {
  const auto link = links_.find(connection);
  if (link == links_.end()) return;
  link->second.heard = now_;
  link->second.silence_max = silence_max;
}

void Links::Send(ConnectionId connection, Message message) {
  if (connection == kSelf) return to_self_.push_back(std::move(message));
  const auto link = links_.find(connection);
  if (link == links_.end()) return;
  const int priority = message.header.priority;
  link->second.unsent.emplace(priority, std::move(message));
  with_unsent_.insert(connection);
}

void Links::SendToAll(const Message& message) {
  for (const auto& [connection, link] : links_) Send(connection, message);
}

void Links::Close(ConnectionId connection) {
  with_unsent_.erase(connection);
  if (links_.erase(connection) != 0) network_.Close(connection);
}

void Links::CloseAll() {
  while (!links_.empty()) Close(links_.begin()->first);
}

void Links::Drop(ConnectionId connection, const Status& reason) {
  Close(connection);
  owner_.OnLost(connection, reason);
}

bool Links::HasRoom(ConnectionId connection) const {
  return network_.Backlog(connection) < kPayloadBytesTarget;
}

bool Links::wants_turn() const {
  return !to_self_.empty() ||
         std::ranges::any_of(with_unsent_, [&](ConnectionId each) { return HasRoom(each); });
}

bool Links::flushed() const {
  return to_self_.empty() && with_unsent_.empty() &&
         std::ranges::all_of(links_,
                             [&](const auto& link) { return network_.Backlog(link.first) == 0; });
}

void Links::OnFrame(ConnectionId connection, Frame frame) {
  Link& link = links_.at(connection);
  link.heard = now_;
  Result<std::optional<Message>> message = link.reader.Add(frame);
  if (!message.ok()) return Drop(connection, message.status());
  if (message->has_value()) owner_.OnMessage(connection, **std::move(message));
}

void Links::OnClosed(ConnectionId connection, const Status& reason) {
  with_unsent_.erase(connection);
  links_.erase(connection);
  owner_.OnLost(connection, reason);
}

void Links::OnTick(Duration elapsed) {
  now_ += elapsed;
  owner_.OnTick(elapsed);
  if (now_ < next_ping_) return;
  next_ping_ = now_ + kWatchInterval;
  std::vector<std::pair<ConnectionId, Duration>> silent;
  for (const auto& [connection, link] : links_) {
    if (link.silence_max == Duration{}) continue;
    if (now_ - link.heard > link.silence_max) silent.emplace_back(connection, link.silence_max);
    if (link.unsent.empty()) Send(connection, {{.kind = Kind::kPing}});
  }
  for (const auto& [connection, silence] : silent) {
    Drop(connection, Fail(Code::kDeadlineExceeded, "it was silent for {:g} s",
                          std::chrono::duration<double>(silence).count()));
  }
}

// Handlers often respond with the very arrays that later pushes change, which would fail the
// frame's checksum. Over shared memory this copy takes the place of the transport's own.
void Links::CopyPayload(ConnectionId connection, OutFrame& frame) {
  std::size_t size = 0;
  for (const Bytes& piece : frame.payload) size += piece.size();
  if (size == 0) return;
  const Buffer copy = network_.AllocatePayload(connection, size);
  std::byte* next = copy.data();
  for (const Bytes& piece : frame.payload) next = std::copy_n(piece.data(), piece.size(), next);
  frame.payload = {copy.Share()};
}

void Links::OnTurnEnd() {
  for (Message& message : std::exchange(to_self_, {})) owner_.OnMessage(kSelf, std::move(message));
  std::erase_if(with_unsent_, [&](ConnectionId connection) {
    auto& unsent = links_.at(connection).unsent;
    for (; !unsent.empty() && HasRoom(connection); unsent.erase(unsent.begin())) {
      const Message& message = unsent.begin()->second;
      for (OutFrame& frame : FramesOf(message)) {
        if (message.header.kind == Kind::kPairsResponse) CopyPayload(connection, frame);
        network_.Send(connection, std::move(frame));
      }
    }
    return unsent.empty();
  });
}

}  // namespace cr::pslite
