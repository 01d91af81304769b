#include "membership/etcd/election.h"

#include <algorithm>
#include <utility>

#include "core/base/log.h"

namespace cr::membership::etcd {
namespace {

using namespace std::chrono_literals;

constexpr Duration kPollInterval = 100ms;
constexpr Duration kRenewInterval = 500ms;
constexpr Duration kResignTimeout = 1s;

// A third of the lease leaves time to get past a silent etcd member before the lease ends.
Duration TimeoutFor(const EtcdOptions& options) { return Duration(options.lease) / 3; }

std::string NameIn(const Entry& leader) { return leader.value.substr(0, leader.value.find('\n')); }

}  // namespace

Election::Election(const Members& members, std::string name, Prepare prepare)
    : members_(members),
      name_(std::move(name)),
      prepare_(std::move(prepare)),
      gateway_(members, TimeoutFor(members.options), [this] { return !stopping_; }),
      thread_([this] { Run(); }) {}

Election::~Election() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
  if (lease_ == LeaseId{}) return;
  const Status status = Gateway(members_, kResignTimeout, [] { return true; }).Revoke(lease_);
  if (!status.ok()) Log(LogLevel::kWarning, "cannot give up the lease: {}", MessageOf(status));
}

Election::View Election::view() const {
  const std::scoped_lock lock(mutex_);
  return view_;
}

void Election::Run() {
  for (; !stopping_; Pause(kPollInterval)) {
    const Status status = Step();
    if (status.ok() || stopping_) continue;
    // A fault is fatal only until `prepare_` has shown the setup to work. After that it is retried.
    if (prepare_ && !absl::IsUnavailable(status)) return SetView({.failure = status});
    const std::string description = "cannot use " + MessageOf(status);
    if (description != view().description) Log(LogLevel::kWarning, "{}; still trying", description);
    SetView({.description = description, .outage = true, .imminent = false});
  }
}

Status Election::Step() {
  // An old lease is revoked first: etcd gives every lease its full time again after an outage, and
  // all managers would have to wait for it.
  if (lease_ != LeaseId{}) CR_RETURN_IF_ERROR(gateway_.Revoke(lease_));
  lease_ = {};

  const Result<Page> page = gateway_.Read(LeaderKey(members_.options));
  if (!page.ok()) return page.status();
  if (prepare_) {
    CR_RETURN_IF_ERROR(prepare_(!page->entries.empty(), [this] { return !stopping_; }));
    prepare_ = nullptr;
  }
  if (page->entries.empty()) return Campaign();

  const Entry& leader = page->entries.front();
  const Result<LeaseTime> time = gateway_.Inspect(leader.lease);
  if (!time.ok()) return time.status();
  const std::string description = "is a standby for the manager at " + NameIn(leader);
  if (description != view().description) Log(LogLevel::kInfo, "this manager {}", description);
  // A takeover is imminent if the leader has missed a renewal.
  SetView({.description = description,
           .rival_leads = true,
           .imminent = time->left + 2s <= time->granted});
  return Ok();
}

Status Election::Campaign() {
  const Result<LeaseTime> lease = gateway_.Grant(members_.options.lease);
  if (!lease.ok()) return lease.status();
  const Term::Clock::time_point asked = gateway_.asked();
  lease_ = lease->id;
  const Entry fence{.key = LeaderKey(members_.options),
                    .value = fmt::format("{}\n{:x}", name_, Raw(lease_)),
                    .lease = lease_};
  const Result<Outcome> outcome = gateway_.Commit({.key = fence.key, .puts = {fence}});
  if (!outcome.ok()) return outcome.status();
  if (!outcome->applied && !(outcome->found && outcome->found->value == fence.value)) return Ok();

  const auto term = std::make_shared<Term>(fence);
  term->Confirm(asked, lease->left);
  SetView({.term = term, .description = "is taking over"});
  Lead(*term);
  term->End();
  SetView({.description = "has lost its lease in etcd", .imminent = false});
  return Ok();
}

void Election::Lead(Term& term) {
  Status status;
  while (!stopping_ && term.Held()) {
    status = Renew(term);
    Pause(status.ok() ? kRenewInterval : kPollInterval);
  }
  if (!stopping_ && !status.ok()) {
    Log(LogLevel::kWarning, "could not renew the lease: {}", MessageOf(status));
  }
}

Status Election::Renew(Term& term) {
  const Result<LeaseTime> lease = gateway_.Renew(lease_);
  if (!lease.ok()) return lease.status();
  const Term::Clock::time_point asked = gateway_.asked();
  // A renewal needs no quorum and does not show that the key still exists, so the key is read too.
  const Result<Page> page = gateway_.Read(term.fence().key);
  if (!page.ok()) return page.status();
  if (page->entries.empty() || page->entries.front().value != term.fence().value) {
    term.End();
    return Fail(Code::kAborted, "the leader's key is gone from etcd");
  }
  term.Confirm(asked, lease->left);
  return Ok();
}

void Election::SetView(View view) {
  const std::scoped_lock lock(mutex_);
  view_ = std::move(view);
}

void Election::Pause(Duration time) {
  std::unique_lock lock(mutex_);
  wake_.wait_for(lock, time, [this] { return stopping_.load(); });
}

}  // namespace cr::membership::etcd
