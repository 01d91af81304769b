#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include <chainring/chainring.h>

#include "learn/train/model.h"

namespace cr::learn {

struct MemberOptions {
  std::string group;
  // A run's own group has fixed ranks. A named one has none: its workers come and go, so they wait
  // out any outage, and join again when a pause has ended their session.
  std::optional<chainring::JoinOptions> fixed_rank;
  NoticeCallback notice;  // It must be thread-safe.
  const std::atomic<bool>* stop = nullptr;
};

// Returns once the group has started. The client must outlive the member.
std::unique_ptr<Model::Member> JoinGroup(chainring::Client& client, const chainring::Table& table,
                                         MemberOptions options);

}  // namespace cr::learn
