#include "worker/link/manager_link.h"

#include "core/map/map_codec.h"
#include "core/proto/manager.pb.h"

namespace cr::worker {
namespace {

constexpr Duration kClosePatience = std::chrono::seconds(1);
// Long enough for a manager to restart or for a standby to take over, and within a call's timeout.
constexpr Duration kLockstepClosePatience = std::chrono::seconds(10);

Report Decode(const pb::Report& in) {
  Report report{in.healthy(), {in.problems().begin(), in.problems().end()}};
  for (const pb::Report::Server& server : in.servers()) {
    report.servers[ServerId{server.id()}] = {
        server.heard(), server.rows_led(), server.memory_bytes(),   server.copies_sent(),
        server.slow(),  server.full(),     server.arcs_held_back(), server.disk_full()};
  }
  for (const pb::Report::Table& table : in.tables()) {
    report.tables[TableId{table.id()}] = {table.rows(), table.overflowed()};
  }
  for (const pb::Ping::Session& worker : in.workers()) {
    report.workers[SessionId{worker.id()}] = worker.iteration();
  }
  return report;
}

}  // namespace

ManagerPtr ManagerLink::Sync() {
  pb::Request request;
  request.mutable_sync();
  return Ask(request);
}

ManagerPtr ManagerLink::SyncWithAny() {
  pb::Request request;
  request.mutable_sync()->set_any_map(true);
  return Ask(request);
}

ManagerPtr ManagerLink::RenameTable(TableId table, const std::string& name, TableId replaced) {
  pb::Request request;
  pb::Request::RenameTable& rename = *request.mutable_rename_table();
  rename.set_table(Raw(table));
  rename.set_name(name);
  rename.set_replaced(Raw(replaced));
  return Ask(request);
}

ManagerPtr ManagerLink::CreateTable(const TableSpec& spec, bool replace) {
  pb::Request request;
  request.mutable_create_table()->set_replace(replace);
  Encode(spec, *request.mutable_create_table()->mutable_spec());
  return Ask(request);
}

ManagerPtr ManagerLink::ConfigureTable(TableId table, const TableChange& change) {
  pb::Request request;
  pb::Request::ConfigureTable& configure = *request.mutable_configure_table();
  configure.set_table(Raw(table));
  if (change.lr) configure.set_lr(*change.lr);
  if (change.mode) configure.set_mode(Raw(*change.mode));
  configure.set_delay(change.delay);
  if (change.retention) Encode(*change.retention, *configure.mutable_retention());
  configure.set_opening(change.opening);
  configure.set_session(Raw(change.session));
  for (const auto& [name, value] : change.attributes) {
    pb::TableSpec::Attribute& attribute = *configure.add_attributes();
    attribute.set_name(name);
    attribute.set_value(value);
  }
  return Ask(request);
}

ManagerPtr ManagerLink::DropTable(TableId table) {
  pb::Request request;
  request.mutable_drop_table()->set_table(Raw(table));
  return Ask(request);
}

ManagerPtr ManagerLink::PublishTables(SessionId session, const std::vector<InputInfo>& inputs,
                                      bool replace) {
  pb::Request request;
  pb::Request::PublishTables& publish = *request.mutable_publish_tables();
  publish.set_session(Raw(session));
  publish.set_replace(replace);
  for (const InputInfo& input : inputs) Encode(input, *publish.add_inputs());
  return Ask(request);
}

ManagerPtr ManagerLink::BeginExport(TableId table, std::uint32_t number) {
  pb::Request request;
  request.mutable_begin_export()->set_table(Raw(table));
  request.mutable_begin_export()->set_number(number);
  return Ask(request);
}

ManagerPtr ManagerLink::GetReport() {
  pb::Request request;
  request.mutable_report();
  return Ask(request);
}

ManagerPtr ManagerLink::Drain(ServerId server) {
  pb::Request request;
  request.mutable_drain()->set_server(Raw(server));
  return Ask(request);
}

ManagerPtr ManagerLink::Revive(const ReviveOrder& order) {
  pb::Request request;
  pb::Request::Revive& revive = *request.mutable_revive();
  for (const ArcId arc : order.arcs) revive.add_arcs(Raw(arc));
  revive.set_empty(order.empty);
  revive.set_from(Raw(order.from));
  revive.set_discard(order.discard);
  return Ask(request);
}

ManagerPtr ManagerLink::OpenSession(SessionId session, const std::optional<GroupRequest>& group) {
  pb::Request request;
  pb::Request::OpenSession& open = *request.mutable_open_session();
  open.set_session(Raw(session));
  open.set_label(context_.options.label);
  open.set_timeout_us(context_.options.session_timeout.count());
  if (group) {
    open.set_group(group->name);
    open.set_size(group->size);
    if (group->rank) open.set_rank(*group->rank);
  }
  return Ask(request);
}

OpPtr ManagerLink::CloseSession(SessionId session, Departure departure) {
  pb::Request request;
  request.mutable_close_session()->set_session(Raw(session));
  request.mutable_close_session()->set_unfinished(departure == Departure::kUnfinished);
  const ManagerPtr asked = Ask(request);
  const bool patient = departure == Departure::kFinishedInLockstep;
  if (asked->done || (!patient && !link_.error().ok())) return DoneOp(Ok());
  auto brief = std::make_shared<Op>();
  brief->why = [] { return "waiting for the manager to close the session"; };
  brief_.emplace_back(context_.now + (patient ? kLockstepClosePatience : kClosePatience), brief);
  context_.completions.Then(
      *asked, [this, brief](const Status&) { context_.completions.Complete(*brief, Ok()); });
  return brief;
}

ManagerPtr ManagerLink::UseTable(SessionId session, TableId table) {
  pb::Request request;
  request.mutable_use_table()->set_session(Raw(session));
  request.mutable_use_table()->set_table(Raw(table));
  return Ask(request);
}

ManagerPtr ManagerLink::Barrier(SessionId session, std::uint64_t number,
                                const std::optional<std::string>& value, bool collect) {
  pb::Request request;
  request.mutable_barrier()->set_session(Raw(session));
  request.mutable_barrier()->set_number(number);
  if (value) request.mutable_barrier()->set_value(*value);
  request.mutable_barrier()->set_collect(collect);
  return Ask(request);
}

ManagerPtr ManagerLink::Suspend(SessionId session, bool suspended, Iteration iteration) {
  pb::Request request;
  pb::Request::Suspend& suspend = *request.mutable_suspend();
  suspend.set_session(Raw(session));
  suspend.set_suspended(suspended);
  suspend.set_iteration(iteration);
  return Ask(request);
}

ManagerPtr ManagerLink::Ask(pb::Request& request) {
  if (!shut_down_.ok()) return DoneOp<ManagerOp>(shut_down_);
  request.set_id(++last_id_);
  auto op = std::make_shared<ManagerOp>();
  op->why = [this, asked = op.get()] {
    if (std::string trouble = DescribeProblem(); !trouble.empty()) return trouble;
    return asked->not_yet.empty() ? "waiting for the manager to answer" : asked->not_yet;
  };
  requests_[last_id_] = {request.SerializeAsString(), op};
  due_ = true;
  return op;
}

std::string ManagerLink::DescribeProblem() const {
  const std::string trouble = link_.DescribeProblem();
  if (trouble.empty()) return "";
  std::string addresses;
  for (const std::string& address : context_.options.managers) {
    addresses += addresses.empty() ? address : "," + address;
  }
  return fmt::format(
      "cannot reach the manager at {} ({}); start it, or name another with --manager or "
      "CHAINRING_MANAGER",
      addresses, trouble);
}

Status ManagerLink::OnResponse(const Frame& frame) {
  pb::Response response;
  if (!ParseHeader(frame, response)) {
    return Fail(Code::kUnavailable, "the manager's response is malformed");
  }
  const auto found = requests_.find(response.id());
  if (found == requests_.end()) return Ok();
  Request& request = found->second;
  Status status =
      response.code() == 0 ? Ok() : FailureFromWire(response.code(), response.message());
  if (status.code() == Code::kUnavailable) {
    request.op->not_yet = response.message();
    if (std::exchange(request.sent, false)) request.backoff.Start(context_.now);
    return Ok();
  }
  if (status.code() == Code::kUnimplemented) {
    // A server has answered. The request waits for as long as another address may be a manager's.
    status = Status(Code::kUnavailable, status.message());
    servers_.insert(address_);
    if (servers_.size() < context_.options.managers.size()) return status;
  }
  if (ManagerOp& op = *request.op; !op.done) {
    op.response = Bytes::Copy(frame.header.span());
    op.table = TableId{response.table()};
    op.report = Decode(response.report());
    for (const std::uint32_t arc : response.revived()) op.revived.push_back(ArcId{arc});
    context_.completions.Complete(op, status);
  }
  requests_.erase(found);
  return Ok();
}

void ManagerLink::OnLost(const Status& reason) {
  link_.Lost(reason);
  address_ = (address_ + 1) % context_.options.managers.size();
  for (auto& [id, request] : requests_) request.sent = false;
}

void ManagerLink::OnTick() {
  due_ = true;
  std::erase_if(brief_, [&](const auto& brief) {
    if (context_.now >= brief.first) context_.completions.Complete(*brief.second, Ok());
    return brief.second->done;
  });
}

void ManagerLink::OnTurnEnd() {
  if (!std::exchange(due_, false)) return;
  std::erase_if(requests_, [](const auto& entry) { return entry.second.op->done; });
  if (!link_.Open({context_.options.managers[address_]})) return;
  for (auto& [id, request] : requests_) {
    if (request.sent || request.backoff.Pausing(context_.now)) continue;
    request.sent = true;
    context_.network.Send(link_.connection(),
                          {FrameType::kRequest, context_.map().version, request.header});
  }
}

void ManagerLink::Shutdown(const Status& reason) {
  shut_down_ = reason;
  for (const auto& [id, request] : std::exchange(requests_, {})) {
    context_.completions.Complete(*request.op, reason);
  }
}

}  // namespace cr::worker
