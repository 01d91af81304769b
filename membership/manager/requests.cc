#include "membership/manager/requests.h"

#include <algorithm>
#include <set>

#include "core/base/limits.h"
#include "core/proto/manager.pb.h"
#include "membership/clients/staging.h"
#include "membership/clients/tables.h"
#include "membership/manager/report.h"

namespace cr::membership {
namespace {

// Above the default failure timeout, so that a silent server is usually found down first.
constexpr Duration kHoldMax = std::chrono::seconds(2);
// Reports, and likewise revivals, for one connection. Each may be large.
constexpr std::ptrdiff_t kHeldMax = 8;

template <typename Held>
Status CheckRoomFor(Ticket ticket, const std::vector<Held>& held) {
  const auto its = [&](const Held& other) { return other.ticket.connection == ticket.connection; };
  return std::count_if(held.begin(), held.end(), its) < kHeldMax ? Ok() : TooManyRequests();
}

}  // namespace

Status TooManyRequests() {
  return Fail(Code::kUnavailable, "the manager has yet to answer this client's earlier requests");
}

std::string Seal(std::uint64_t request, const Status& status, pb::Response& response) {
  response.set_id(request);
  response.set_code(static_cast<std::uint32_t>(status.code()));
  response.set_message(MessageOf(status));
  return response.SerializeAsString();
}

void Requests::OnRequest(ConnectionId connection, const pb::Request& request, bool read_only) {
  const Ticket ticket{connection, request.id()};
  pb::Response response;
  if (const std::optional<Status> status =
          read_only ? ServeReader(ticket, request, response) : Serve(ticket, request, response)) {
    Answer(ticket, *status, response);
  }
}

void Requests::OnGone(ConnectionId connection) {
  const auto its = [&](const auto& held) { return held.ticket.connection == connection; };
  std::erase_if(reports_, its);
  std::erase_if(revives_, its);
  std::erase_if(replies_, [&](const Reply& reply) { return reply.connection == connection; });
  parts_.barriers.OnGone(connection);
}

std::optional<Status> Requests::ServeReader(Ticket ticket, const pb::Request& request,
                                            pb::Response& response) {
  if (request.has_sync()) return Ok();
  // A table that exists is only opened by this request.
  if (const pb::TableSpec& spec = request.create_table().spec();
      spec.staged_by() == 0 && CheckName("table", spec.name()).ok()) {
    const TableId table = parts_.ledger.draft().TableNamed(spec.name());
    response.set_table(Raw(table));
    if (table != TableId{}) return Ok();
    return Fail(
        Code::kPermissionDenied,
        "there is no table '{}', and this client has the read-only secret, which cannot create "
        "one; check the name, or connect with the cluster's full secret",
        spec.name());
  }
  // It waits for the next regular round of polls, so that it makes no work for the servers.
  if (request.has_report()) return Hold(HeldReport{ticket, parts_.roster.next_poll(), parts_.now});
  return Fail(Code::kPermissionDenied,
              "this client has the read-only secret, which lets it pull from existing tables and "
              "change nothing; connect with the cluster's full secret");
}

std::optional<Status> Requests::Serve(Ticket ticket, const pb::Request& request,
                                      pb::Response& response) {
  const auto heard = [&](std::uint64_t session) {
    parts_.watch.HeardDirectly(SessionId{session}, ticket.connection);
    return SessionId{session};
  };
  switch (request.kind_case()) {
    case pb::Request::kSync:
      return Ok();
    case pb::Request::kOpenSession: {
      CR_RETURN_IF_ERROR(CheckFormed(parts_.ledger.draft()));
      const pb::Request::OpenSession& open = request.open_session();
      Status status = parts_.sessions.Open(
          {SessionId{open.session()}, open.label(), Duration(open.timeout_us()), open.group(),
           open.size(), open.has_rank() ? std::optional(open.rank()) : std::nullopt});
      heard(open.session());
      return status;
    }
    case pb::Request::kCloseSession:
      return parts_.sessions.Close(SessionId{request.close_session().session()},
                                   request.close_session().unfinished());
    case pb::Request::kUseTable:
      return parts_.sessions.UseTable(heard(request.use_table().session()),
                                      TableId{request.use_table().table()});
    case pb::Request::kBarrier: {
      const SessionId worker = heard(request.barrier().session());
      CR_RETURN_IF_ERROR(parts_.sessions.CheckWorker(worker));
      parts_.barriers.Arrive(ticket, worker, request.barrier().number());
      return std::nullopt;
    }
    case pb::Request::kSuspend:
      return parts_.sessions.Suspend(heard(request.suspend().session()), request.id(),
                                     request.suspend().suspended(), request.suspend().iteration());
    case pb::Request::kCreateTable: {
      CR_RETURN_IF_ERROR(CheckFormed(parts_.ledger.draft()));
      const pb::TableSpec& spec = request.create_table().spec();
      const Result<TableId> table =
          spec.staged_by() == 0 ? CreateTable(parts_.ledger, spec)
                                : StageTable(parts_.ledger, parts_.watch, request.id(), spec);
      if (table.ok()) response.set_table(Raw(*table));
      return table.status();
    }
    case pb::Request::kConfigureTable:
      CR_RETURN_IF_ERROR(
          parts_.sessions.CheckInOrder(SessionId{request.configure_table().session()}, request.id(),
                                       TableId{request.configure_table().table()}));
      return ConfigureTable(parts_.ledger, request.configure_table());
    case pb::Request::kDropTable:
      return DropTable(parts_.ledger, TableId{request.drop_table().table()});
    case pb::Request::kPublishTables:
      return PublishTables(parts_.ledger, parts_.watch, request.id(), request.publish_tables());
    case pb::Request::kBeginExport:
      return BeginExport(parts_.ledger, TableId{request.begin_export().table()},
                         request.begin_export().number());
    case pb::Request::kOfferInputs:
      return parts_.scheduler.Offer(request.id(), request.offer_inputs());
    case pb::Request::kForgetInputs:
      return parts_.scheduler.Forget(request.forget_inputs());
    case pb::Request::kTakeChunk:
      return parts_.scheduler.Take(request.id(), request.take_chunk(), response);
    case pb::Request::kFinishChunk:
      return parts_.scheduler.Finish(request.finish_chunk());
    case pb::Request::kReport:
      return Hold(HeldReport{ticket, parts_.roster.PollSoon(), parts_.now});
    case pb::Request::kDrain:
      return parts_.chains.Drain(ServerId{request.drain().server()});
    case pb::Request::kAcknowledge:
      return parts_.rollbacks.Acknowledge(MapVersion{request.acknowledge().version()});
    case pb::Request::kRevive: {
      HeldRevive revive{ticket,
                        {},
                        request.revive().empty(),
                        ServerId{request.revive().from()},
                        request.revive().discard(),
                        parts_.now};
      for (const std::uint32_t arc : request.revive().arcs()) revive.arcs.push_back(ArcId{arc});
      return Hold(std::move(revive));
    }
    default:
      break;
  }
  return Fail(Code::kInvalidArgument, "the manager does not know this request; upgrade it");
}

std::optional<Status> Requests::Hold(HeldReport report) {
  CR_RETURN_IF_ERROR(CheckRoomFor(report.ticket, reports_));
  reports_.push_back(report);
  return std::nullopt;
}

std::optional<Status> Requests::Hold(HeldRevive revive) {
  const ClusterMap& map = parts_.ledger.draft();
  for (const ArcId arc : revive.arcs) {
    if (Raw(arc) < map.settings().arcs) continue;
    return Fail(Code::kInvalidArgument, "there is no arc {}; the last is {}", Raw(arc),
                map.settings().arcs - 1);
  }
  if (!CheckFormed(map).ok()) return Ok();
  CR_RETURN_IF_ERROR(parts_.ledger.Admit());
  CR_RETURN_IF_ERROR(CheckRoomFor(revive.ticket, revives_));
  const std::set<ArcId> distinct(revive.arcs.begin(), revive.arcs.end());
  revive.arcs = std::vector(distinct.begin(), distinct.end());
  revives_.push_back(std::move(revive));
  return std::nullopt;
}

bool Requests::Finish(const HeldReport& report) {
  const std::vector<ServerId> unanswered = parts_.roster.Unanswered(report.poll);
  if (!unanswered.empty() && parts_.now - report.since < kHoldMax) return false;
  pb::Response response;
  WriteReport(parts_.ledger, parts_.roster, parts_.surveyor.Measure(), parts_.watch, unanswered,
              *response.mutable_report());
  Answer(report.ticket, Ok(), response);
  return true;
}

bool Requests::Finish(HeldRevive& revive) {
  pb::Response response;
  if (parts_.now - revive.since >= kHoldMax) {
    Answer(revive.ticket, Fail(Code::kUnavailable, "not every server has said what it holds"),
           response);
    return true;
  }
  // A server may drop or overwrite a replica on seeing a newer map.
  if (!parts_.ledger.clean()) return false;
  const MapVersion version = parts_.ledger.draft().version;
  if (std::exchange(revive.version, version) != version) {
    revive.poll = parts_.roster.PollForHoldings();
    revive.polled = parts_.now;
  } else if (parts_.now - revive.polled >= kPingInterval) {
    // For a lane that has come up since, or that answered two polls with one heartbeat.
    parts_.roster.PollForHoldings();
    revive.polled = parts_.now;
  }
  if (!parts_.roster.HoldingsFresh(revive.poll, version)) return false;
  std::vector<ArcId> revived;
  Status status;
  if (revive.from != ServerId{}) {
    status = parts_.chains.ReviveFrom(revive.from, revive.arcs, revived);
  } else if (revive.discard) {
    parts_.chains.Discard(revive.arcs, revived);
  } else {
    status = parts_.chains.Revive(revive.arcs, revive.empty, revived);
  }
  for (const ArcId arc : revived) response.add_revived(Raw(arc));
  Answer(revive.ticket, status, response);
  return true;
}

std::vector<Requests::Reply> Requests::Settle() {
  for (auto revive = revives_.begin(); revive != revives_.end();) {
    revive = Finish(*revive) ? revives_.erase(revive) : revive + 1;
  }
  std::erase_if(reports_, [&](const HeldReport& report) { return Finish(report); });
  for (const auto& [ticket, status] : parts_.barriers.Settle()) {
    pb::Response response;
    Answer(ticket, status, response);
  }
  return std::exchange(replies_, {});
}

void Requests::Answer(Ticket ticket, const Status& status, pb::Response& response) {
  replies_.push_back({ticket.connection, Seal(ticket.request, status, response)});
}

}  // namespace cr::membership
