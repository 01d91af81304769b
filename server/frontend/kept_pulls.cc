#include "server/frontend/kept_pulls.h"

#include <algorithm>
#include <utility>

#include "core/base/limits.h"

namespace cr::server {
namespace {

// These cover what a client remembers of its pulls; see worker/slicing/recent_pulls.cc.
constexpr std::size_t kConnectionBytesMax = 8 * kMiB;
constexpr std::size_t kFramesMax = 512;

}  // namespace

void KeptPulls::Keep(ConnectionId id, std::vector<Slice> slices, std::shared_ptr<const void> memory,
                     std::size_t bytes) {
  Connection& connection = connections_[id];
  const std::size_t count = slices.size();
  bytes += slices.capacity() * sizeof(Slice);
  connection.frames.push_back({std::move(slices), count, std::move(memory), bytes});
  connection.bytes += bytes;
  const std::size_t share = std::min(kConnectionBytesMax, bytes_max_ / connections_.size());
  while (connection.bytes > share || connection.frames.size() > kFramesMax) {
    connection.bytes -= connection.frames.front().bytes;
    connection.frames.pop_front();
  }
}

std::optional<KeptPulls::Taken> KeptPulls::Take(ConnectionId id, std::uint64_t ticket) {
  const auto found = connections_.find(id);
  if (found == connections_.end()) return std::nullopt;
  std::deque<KeptFrame>& frames = found->second.frames;
  // The search is from the back, since pulls that no push follows gather at the front.
  const auto frame = std::find_if(frames.rbegin(), frames.rend(), [&](const KeptFrame& kept) {
    return kept.slices.front().ticket <= ticket;
  });
  if (frame == frames.rend()) return std::nullopt;
  const auto slice = std::ranges::lower_bound(frame->slices, ticket, {}, &Slice::ticket);
  if (slice == frame->slices.end() || slice->ticket != ticket || slice->numbers == nullptr) {
    return std::nullopt;
  }
  Taken taken{std::exchange(*slice, {ticket}), frame->memory};
  if (--frame->untaken == 0) {
    found->second.bytes -= frame->bytes;
    frames.erase(std::next(frame).base());
  }
  return taken;
}

}  // namespace cr::server
