#include "worker/api/admin.h"

#include <algorithm>
#include <deque>

#include "core/proto/manager.pb.h"
#include "worker/api/sdk_state.h"

namespace cr::worker {
namespace {

using chainring::internal::Access;
using chainring::internal::ClientState;
using chainring::internal::Deadline;

// Each request makes servers read an entire arc. Too many at once would crowd out their other work.
constexpr std::size_t kVerifyAtOnce = 4;

// Waits for the request that `ask` makes of the manager's link.
template <typename Ask>
ManagerPtr CallManager(const chainring::Client& client, chainring::OptionalTimeout timeout,
                       Ask ask) {
  ClientState& state = *Access::Of(client);
  const Deadline deadline = state.After(timeout);
  Driver::Lock lock = state.driver.lock();
  ManagerPtr op = ask(state.node().manager());
  state.Call(lock, *op, deadline);
  return op;
}

std::vector<ArcId> OrderRevival(const chainring::Client& client, const ReviveOrder& order,
                                chainring::OptionalTimeout timeout) {
  return CallManager(client, timeout, [&](ManagerLink& link) { return link.Revive(order); })
      ->revived;
}

}  // namespace

ClusterReport GetReport(const chainring::Client& client, chainring::OptionalTimeout timeout) {
  ClientState& state = *Access::Of(client);
  const Deadline deadline = state.After(timeout);
  Driver::Lock lock = state.driver.lock();
  const ManagerPtr op = state.node().manager().GetReport();
  state.Call(lock, *op, deadline);
  return {state.node().map(), std::move(op->report)};
}

ClusterMap LastMap(const chainring::Client& client) {
  ClientState& state = *Access::Of(client);
  const Driver::Lock lock = state.driver.lock();
  return state.node().map();
}

void Drain(const chainring::Client& client, ServerId server,
           const std::function<void(const std::string&)>& progress,
           chainring::OptionalTimeout timeout) {
  ClientState& state = *Access::Of(client);
  Deadline deadline = state.After(timeout);
  Driver::Lock lock = state.driver.lock();
  const ManagerPtr op = state.node().manager().Drain(server);
  std::string account;
  const auto news = [&] { return op->done || op->not_yet != account; };
  while (state.driver.Wait(lock, news, deadline.end) && !op->done) {
    account = op->not_yet;
    lock.unlock();
    if (progress) progress(account);
    lock.lock();
    deadline = state.After(timeout);
  }
  state.Call(lock, *op, deadline);
}

std::vector<ArcId> Revive(const chainring::Client& client, const std::vector<ArcId>& arcs,
                          bool empty, chainring::OptionalTimeout timeout) {
  return OrderRevival(client, {.arcs = arcs, .empty = empty}, timeout);
}

std::vector<ArcId> ReviveFrom(const chainring::Client& client, ServerId server,
                              const std::vector<ArcId>& arcs, chainring::OptionalTimeout timeout) {
  return OrderRevival(client, {.arcs = arcs, .from = server}, timeout);
}

std::vector<ArcId> DiscardHeldBack(const chainring::Client& client, const std::vector<ArcId>& arcs,
                                   chainring::OptionalTimeout timeout) {
  return OrderRevival(client, {.arcs = arcs, .discard = true}, timeout);
}

std::vector<ArcId> Acknowledge(const chainring::Client& client,
                               chainring::OptionalTimeout timeout) {
  const ClusterMap seen = GetReport(client, timeout).map;
  pb::Request request;
  request.mutable_acknowledge()->set_version(Raw(seen.version));
  CallManager(client, timeout, [&](ManagerLink& link) { return link.Ask(request); });
  return seen.root.rollback.unacknowledged;
}

Verification Verify(const chainring::Client& client, chainring::OptionalTimeout timeout) {
  ClientState& state = *Access::Of(client);
  Driver::Lock lock = state.driver.lock();
  Verification result{state.node().map().settings().arcs};
  std::deque<ReadPtr> asked;
  for (std::uint32_t arc = 0; arc < result.arcs; ++arc) {
    const Deadline deadline = state.After(timeout);
    while (asked.size() < kVerifyAtOnce && arc + asked.size() < result.arcs) {
      asked.push_back(state.node().Verify(static_cast<ArcId>(arc + asked.size())));
    }
    if (const Status status = state.Await(lock, *asked.front(), deadline); !status.ok()) {
      state.node().Cancel({asked.begin(), asked.end()});
      chainring::internal::ThrowIfError(status);
    }
    const std::vector<Digest> digests = std::move(asked.front()->digests);
    asked.pop_front();
    result.copies += digests.size();
    const auto differ = [](const Digest& a, const Digest& b) {
      return a.index != b.index || a.digest != b.digest;
    };
    if (std::adjacent_find(digests.begin(), digests.end(), differ) != digests.end()) {
      result.differences.push_back({ArcId{arc}, digests});
    }
  }
  return result;
}

}  // namespace cr::worker
