#include "membership/etcd/candidate.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/base/log.h"
#include "core/base/log_event.h"
#include "membership/etcd/store.h"
#include "membership/manager/manager_stats.h"

namespace cr::membership::etcd {
namespace {

using namespace std::chrono_literals;

// The grace period is longer with etcd: a server may wait 4 s on a silent manager before it tries
// this one.
constexpr Duration kGraceMin = 5s;

// The name includes the host, since the address may be a wildcard.
std::string NameOf(const std::string& address) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return fmt::format("{} on {}", address, host.data());
}

// The Network of a Manager that is created only as a check, and gets no events.
class NoNetwork final : public Network {
 public:
  ConnectionId Connect(const Endpoint&) override { return {}; }
  void Send(ConnectionId, OutFrame) override {}
  void Close(ConnectionId) override {}
  std::size_t Backlog(ConnectionId) const override { return 0; }
};

}  // namespace

Candidate::Candidate(ManagerConfig config, const EtcdOptions& etcd, const std::string& dir,
                     const std::string& address, transport::Loop& loop, storage::Disk& folder,
                     std::function<ManagerIds()> new_ids)
    : config_(std::move(config)),
      members_{etcd},
      new_ids_(std::move(new_ids)),
      loop_(loop),
      folder_(folder, dir, etcd),
      gate_(loop),
      election_(members_, NameOf(address),
                [this, config = config_](bool rival_leads, const std::function<bool()>& wanted) {
                  return CheckCanLead(config, rival_leads, wanted);
                }) {
  config_.grace = std::max(config_.grace, kGraceMin);
  loop_.Attach(&gate_);
}

Candidate::~Candidate() { StepDown("is stopping"); }

// Tries all that a takeover needs, so that a standby which could never lead fails at its start and
// not when it is needed.
Status Candidate::CheckCanLead(const ManagerConfig& config, bool rival_leads,
                               const std::function<bool()>& wanted) {
  const Opened store = OpenStore(members_, nullptr, wanted);
  if (!store.ok()) return store.status();
  const Result<bool> to_move = folder_.Reconcile(**store, config.recover, rival_leads);
  if (!to_move.ok()) return to_move.status();
  NoNetwork network;
  return Manager::Create(config, new_ids_(), network, *to_move ? folder_.disk() : **store,
                         folder_.disk())
      .status();
}

Candidate::Opened Candidate::OpenForTerm(const std::shared_ptr<Term>& term, bool recover) {
  Opened store = OpenStore(members_, term, [&] { return term->Held(); });
  if (!store.ok()) return store;
  const Result<bool> to_move = folder_.Reconcile(**store, recover, /*rival_leads=*/false);
  if (!to_move.ok()) return to_move.status();
  if (*to_move) CR_RETURN_IF_ERROR(folder_.MoveTo(**store));
  return store;
}

Status Candidate::Step() {
  if (term_ != nullptr && !term_->Held()) {
    LogEvent({.name = "leader_deposed", .level = LogLevel::kWarning},
             "this manager no longer leads", "it has lost its lease in etcd");
    StepDown("has lost its lease in etcd");
  }
  if (gate_.manager() != nullptr) return CheckHalted();
  if (opening_.valid()) {
    return opening_.wait_for(0s) == std::future_status::ready ? TakeOver(opening_.get()) : Ok();
  }
  const Election::View view = election_.view();
  StandBy(view);
  return view.failure;
}

ManagerStats Candidate::CollectStats() const {
  if (gate_.manager() != nullptr) return gate_.manager()->CollectStats();
  const Election::View view = election_.view();
  return {.unready = view.rival_leads ? "" : view.description};
}

void Candidate::StandBy(const Election::View& view) {
  if (view.term != nullptr) {
    if (!view.term->Held()) return;
    term_ = view.term;
    opening_ =
        std::async(std::launch::async, &Candidate::OpenForTerm, this, term_, config_.recover);
  }
  gate_.SetStandbyState({view.description, view.imminent, view.outage});

  // A leader that outlasts its lease and its grace period is neither dead nor stale. So --recover
  // is dropped: at a later takeover it would only wait for servers that are down.
  const Term::Clock::time_point now = Term::Clock::now();
  rival_since_ = view.rival_leads ? std::optional(rival_since_.value_or(now)) : std::nullopt;
  if (config_.recover && rival_since_ &&
      now - *rival_since_ > 2 * members_.options.lease + config_.grace) {
    Log(LogLevel::kWarning, "passing over --recover, since another manager leads");
    config_.recover = false;
    config_.lost.clear();
  }
}

Status Candidate::TakeOver(Opened store) {
  if (absl::IsUnavailable(store.status()) || absl::IsAborted(store.status())) {
    Log(LogLevel::kWarning, "could not take over: {}", MessageOf(store.status()));
    StepDown("could not take over");
    return Ok();
  }
  if (!store.ok()) return store.status();
  store_ = *std::move(store);
  posting_store_.emplace(*store_, [&loop = loop_, term = term_](std::function<void()> work) {
    // A Manager is destroyed only after its term has ended, so this check keeps `work` from
    // reaching a destroyed one.
    loop.Post([term, work = std::move(work)] {
      if (term->Held()) work();
    });
  });
  auto manager = Manager::Create(config_, new_ids_(), gate_, *posting_store_, folder_.disk());
  if (!manager.ok()) return manager.status();
  LogEvent({"leader_elected"},
           fmt::format("this manager now leads, from version {} of the map",
                       Raw((*manager)->map().version)),
           "etcd had no leader");
  gate_.Install(*std::move(manager), [term = term_] { return term->Held(); });
  return Ok();
}

Status Candidate::CheckHalted() {
  const Manager& manager = *gate_.manager();
  if (config_.recover && manager.map().known()) {
    config_.recover = false;
    config_.lost.clear();
  }
  if (manager.halted().ok()) return Ok();
  // The Manager has halted. That is expected if another manager has taken over and servers show its
  // newer map, so the halt is an error only once etcd confirms that this one still leads.
  if (!halted_at_) halted_at_ = Term::Clock::now();
  if (!term_->ConfirmedSince(*halted_at_)) return Ok();
  return Fail(manager.halted().code(), "{} (with --etcd, the folder is the prefix {} in etcd)",
              MessageOf(manager.halted()), members_.options.prefix);
}

void Candidate::StepDown(const std::string& description) {
  if (term_ != nullptr) term_->End();
  gate_.Uninstall(description);
  if (opening_.valid()) opening_.get().IgnoreError();
  store_.reset();
  posting_store_.reset();
  term_.reset();
  halted_at_.reset();
}

}  // namespace cr::membership::etcd
