#include <ps/internal/customer.h>

#include "worker/pslite/switchboard.h"

namespace ps {
namespace {

using cr::pslite::App;
using cr::pslite::Header;
using cr::pslite::Kind;
using cr::pslite::Membership;
using cr::pslite::Mistake;
using cr::pslite::Switchboard;
using internal::RawCall;
using internal::RawPairs;
using internal::RawSlices;

RawSlices SliceAsAsked(const RawCall& call, const std::vector<Range>& ranges) {
  RawSlices slices = call.slicer(cr::pslite::Sorted(call.pairs, call.value_size), ranges);
  if (slices.size() != ranges.size()) {
    throw Mistake("the slicer made {} slices for {} servers", slices.size(), ranges.size());
  }
  for (const auto& [sent, pairs] : slices) {
    if (sent) cr::pslite::CheckPairs(pairs, call.value_size, "a slice from the slicer");
  }
  return slices;
}

int CallHandlers(const std::shared_ptr<App>& app, cr::pslite::Job& job, RawCall call,
                 const RawSlices& slices) {
  std::vector<int> servers;
  for (std::size_t rank = 0; rank < slices.size(); ++rank) {
    if (!slices[rank].first) continue;
    servers.push_back(job.ProcessOf(Postoffice::ServerRankToID(static_cast<int>(rank))));
  }
  Header header{.kind = Kind::kPairsRequest,
                .app = app->id(),
                .customer = app->customer(),
                .head = call.cmd,
                .priority = call.pairs.priority,
                .push = call.push,
                .pull = call.pull};
  header.timestamp = app->Expect(servers, std::move(call));
  auto server = servers.begin();
  for (const auto& [sent, pairs] : slices) {
    if (sent) job.Request(*server++, cr::pslite::MessageWith(header, pairs));
  }
  return header.timestamp;
}

int CallTables(const std::shared_ptr<App>& app, cr::pslite::Tables& tables, RawCall call,
               const std::vector<cr::pslite::Tables::Part>& parts) {
  const bool push = call.push;
  const bool pull = call.pull;
  const int timestamp = app->Expect(std::vector(parts.size(), App::kTable), std::move(call));
  const auto done = [app, timestamp](const std::string& error, RawPairs rows) {
    if (!error.empty()) return Switchboard::Get().Fail(error);
    app->OnRows(timestamp, App::kTable, std::move(rows));
  };
  for (const auto& part : parts) tables.Start(part, push, pull, done);
  return timestamp;
}

// A response that comes after Finalize has nowhere to go.
void SendResponse(int requester, cr::pslite::Message message) {
  if (const std::shared_ptr<Membership> membership = Switchboard::Get().membership()) {
    membership->job.Respond(requester, std::move(message));
  }
}

}  // namespace

Customer::Customer(int app_id, int customer_id)
    : app_(Switchboard::Get().Add(app_id, customer_id)) {}

Customer::~Customer() { Stop(); }

void Customer::Stop() { Switchboard::Get().Remove(app_); }

int Customer::app_id() const { return app_->id(); }

int Customer::customer_id() const { return app_->customer(); }

void Customer::WaitRequest(int timestamp) { app_->Wait(timestamp); }

int Customer::Request(int head, const std::string& body, int node_id) {
  const std::shared_ptr<Membership> membership = Switchboard::Get().Require();
  cr::pslite::Job& job = membership->job;
  std::vector<int> nodes = job.launch().size.Nodes(node_id);
  for (int& node : nodes) node = job.ProcessOf(node);
  const int timestamp = app_->Expect(nodes, head);
  const cr::pslite::Message message = cr::pslite::WithText({.kind = Kind::kRequest,
                                                            .app = app_id(),
                                                            .customer = customer_id(),
                                                            .timestamp = timestamp,
                                                            .head = head},
                                                           body);
  for (const int node : nodes) job.Request(node, message);
  return timestamp;
}

int Customer::Request(RawCall call) {
  cr::pslite::CheckPairs(call.pairs, call.value_size, call.push ? "a push" : "a pull");
  const std::shared_ptr<Membership> membership = Switchboard::Get().Require();
  cr::pslite::Job& job = membership->job;
  const std::vector<Range>& ranges = job.key_ranges();
  RawSlices slices;
  if (call.slicer) slices = SliceAsAsked(call, ranges);

  if (const std::string verdict = job.VerdictOn(app_id()); !verdict.empty()) {
    const auto parts =
        membership->tables.Plan(app_id(), verdict, call, call.slicer ? &slices : nullptr, ranges);
    return CallTables(app_, membership->tables, std::move(call), parts);
  }
  if (!call.slicer) {
    slices = cr::pslite::SliceByRange(cr::pslite::Sorted(call.pairs, call.value_size),
                                      call.value_size, ranges);
  }
  return CallHandlers(app_, job, std::move(call), slices);
}

void Customer::Respond(const SimpleData& request, const std::string& body) {
  SendResponse(request.sender, cr::pslite::ResponseTo(app_id(), request, body));
}

void Customer::Respond(const KVMeta& request, const RawPairs& pairs, std::size_t value_size) {
  const Header header{.kind = Kind::kPairsResponse,
                      .app = app_id(),
                      .customer = request.customer_id,
                      .timestamp = request.timestamp};
  if (!request.pull) return SendResponse(request.sender, {header});
  cr::pslite::CheckPairs(pairs, value_size, "a response");
  SendResponse(request.sender, cr::pslite::MessageWith(header, pairs));
}

void Customer::HandleRequests(SimpleHandler handler) {
  Switchboard::Get().NoteOwnHandler();
  app_->HandleRequests(std::move(handler));
}

void Customer::HandleResponses(SimpleHandler handler) { app_->HandleResponses(std::move(handler)); }

void Customer::HandlePairs(PairsHandler handler, std::size_t value_size,
                           const internal::TableRule* rule) {
  const std::string text = rule != nullptr ? cr::pslite::RuleText(*rule) : "";
  app_->HandlePairs(std::move(handler), value_size);
  Switchboard::Get().Declare(*app_, text);
}

}  // namespace ps
