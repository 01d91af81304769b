#include "worker/pslite/switchboard.h"

#include <unistd.h>

#include "worker/pslite/notice.h"

namespace cr::pslite {
namespace {

// Another thread may still build the app while the main one waits in Finalize.
constexpr Duration kMissingAppGrace = std::chrono::seconds(5);

}  // namespace

Switchboard& Switchboard::Get() {
  static auto* const switchboard = new Switchboard;
  return *switchboard;
}

void Switchboard::Attach(const std::shared_ptr<Membership>& membership) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(membership_, membership) != nullptr) return;
  if (has_own_handler_) TellScheduler({{.kind = Kind::kOwnHandler}});
  for (const auto& [app, rule] : rules_) {
    TellScheduler(WithText({.kind = Kind::kDeclare, .app = app}, rule));
  }
  DeliverHeld();
}

void Switchboard::Detach() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Membership> left = std::exchange(membership_, nullptr);
  finalizing_ = false;
  held_.clear();
  lock.unlock();
  for (const int node : left->job.launch().size.Nodes(kEveryNode)) OnGone(node, /*died=*/false);
}

std::shared_ptr<Membership> Switchboard::membership() {
  const std::lock_guard lock(mutex_);
  return membership_;
}

std::shared_ptr<Membership> Switchboard::Require() {
  if (std::shared_ptr<Membership> current = membership()) return current;
  throw Mistake("this call must come between ps::Start and ps::Finalize");
}

void Switchboard::Fail(const std::string& reason) {
  if (const std::shared_ptr<Membership> current = membership()) return current->job.Fail(reason);
  Notice(reason);
  _exit(EXIT_FAILURE);
}

void Switchboard::TellScheduler(Message message) {
  if (membership_ != nullptr) membership_->job.TellScheduler(std::move(message));
}

std::shared_ptr<App> Switchboard::Add(int app_id, int customer_id) {
  const auto respond = [this, app_id](const ps::SimpleData& request) {
    if (const std::shared_ptr<Membership> current = membership()) {
      current->job.Respond(request.sender, ResponseTo(app_id, request, ""));
    }
  };
  const Id id(app_id, customer_id);
  const std::lock_guard lock(mutex_);
  if (apps_.contains(id)) {
    throw Mistake("this process has an app {} with the customer id {} already", app_id,
                  customer_id);
  }
  auto app = std::make_shared<App>(app_id, customer_id, next_timestamps_[id], respond,
                                   [this](const std::string& reason) { Fail(reason); });
  app->Start();
  apps_[id] = app;
  DeliverHeld();
  return app;
}

void Switchboard::Remove(const std::shared_ptr<App>& app) {
  const Id id(app->id(), app->customer());
  std::unique_lock lock(mutex_);
  if (const auto found = apps_.find(id); found == apps_.end() || found->second != app) return;
  apps_.erase(id);
  if (membership_ == nullptr && app->handles_pairs()) rules_.erase(app->id());
  lock.unlock();
  const int next = app->Stop();
  lock.lock();
  next_timestamps_[id] = next;
}

void Switchboard::Declare(const App& app, const std::string& rule) {
  const std::lock_guard lock(mutex_);
  const auto known = rules_.find(app.id());
  if (membership_ != nullptr && known != rules_.end() && known->second != rule &&
      !known->second.empty()) {
    throw Mistake(
        "app {} cannot take another handle, since workers may be using its table; set only one",
        app.id());
  }
  rules_[app.id()] = rule;
  TellScheduler(WithText({.kind = Kind::kDeclare, .app = app.id()}, rule));
  DeliverHeld();
}

void Switchboard::NoteOwnHandler() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(has_own_handler_, true)) TellScheduler({{.kind = Kind::kOwnHandler}});
}

std::vector<std::shared_ptr<App>> Switchboard::Apps() {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<App>> apps;
  apps.reserve(apps_.size());
  for (const auto& [id, app] : apps_) apps.push_back(app);
  return apps;
}

void Switchboard::SettleHandlers() {
  for (const std::shared_ptr<App>& app : Apps()) app->SettleHandlers();
}

void Switchboard::Drain() {
  for (const std::shared_ptr<App>& app : Apps()) app->Drain();
}

void Switchboard::BeginFinalize() {
  const std::lock_guard lock(mutex_);
  finalizing_ = true;
  TellScheduler({{.kind = Kind::kFinalizing}});
}

// Of a worker's apps with that id, the one with the sender's customer id is meant. Elsewhere it is
// the one whose two ids are equal. Failing that, any will do.
App* Switchboard::ReceiverOf(const Header& request) {
  if (membership_ == nullptr) return nullptr;
  const bool worker = membership_->job.launch().role == Role::kWorker;
  App* receiver = nullptr;
  for (auto at = apps_.lower_bound({request.app, std::numeric_limits<int>::min()});
       at != apps_.end() && at->first.first == request.app; ++at) {
    App& app = *at->second;
    if (request.kind == Kind::kPairsRequest && !app.handles_pairs()) continue;
    if (receiver == nullptr || app.customer() == (worker ? request.customer : request.app)) {
      receiver = &app;
    }
  }
  return receiver;
}

void Switchboard::DeliverHeld() {
  for (Held& held : std::exchange(held_, {})) {
    if (App* const receiver = ReceiverOf(held.message.header)) {
      receiver->OnRequest(held.sender, held.message);
    } else {
      held_.push_back(std::move(held));
    }
  }
}

void Switchboard::OnMessage(int sender, Message message) {
  const Header& header = message.header;
  std::unique_lock lock(mutex_);
  if (header.kind == Kind::kRequest || header.kind == Kind::kPairsRequest) {
    // A request must not pass one that is held for a handler which has only just been set.
    App* const receiver = ReceiverOf(header);
    if (receiver != nullptr && held_.empty()) return receiver->OnRequest(sender, message);
    held_.push_back({sender, std::move(message)});
    if (receiver != nullptr) DeliverHeld();
    return;
  }
  const auto found = apps_.find({header.app, header.customer});
  if (found == apps_.end()) return;
  const std::shared_ptr<App> app = found->second;
  lock.unlock();
  app->OnResponse(sender, message);
}

void Switchboard::OnGone(int node, bool died) {
  for (const std::shared_ptr<App>& app : Apps()) app->OnGone(node, died);
}

void Switchboard::OnTick(Duration elapsed) {
  const std::lock_guard lock(mutex_);
  if (!finalizing_ || held_.empty()) return;
  Held& held = held_.front();
  if ((held.waited += elapsed) < kMissingAppGrace) return;
  const Header& header = held.message.header;
  membership_->job.Fail(fmt::format(
      "{} has sent a request to app {}, but there is no {} with that id", NameOf(held.sender),
      header.app, header.kind == Kind::kRequest ? "app" : "KVServer that has a handle"));
}

}  // namespace cr::pslite
