#include "server/head/verifications.h"

#include <utility>

#include "core/base/limits.h"

namespace cr::server {
namespace {

constexpr int kTicksMax = std::chrono::seconds(3) / kTickInterval;

}  // namespace

void Verifications::Start(const Origin& origin) {
  pending_[++last_number_] = {origin};
  replica_.Verify(last_number_);
}

void Verifications::OnVerified(std::uint64_t number, std::span<const replication::Digest> digests) {
  if (auto entry = pending_.extract(number)) replies_.Verified(entry.mapped().origin, digests);
}

void Verifications::OnTick(bool digesting) {
  for (auto entry = pending_.begin(); entry != pending_.end();) {
    entry->second.ticks += digesting ? -3 : 1;
    if (entry->second.ticks < kTicksMax) {
      ++entry;
      continue;
    }
    replies_.Resend(entry->second.origin);
    entry = pending_.erase(entry);
  }
}

void Verifications::RedirectAll() {
  for (const auto& [number, query] : std::exchange(pending_, {})) replies_.NotHead(query.origin);
}

}  // namespace cr::server
