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

// This exceeds the default failure timeout, so that a silent server is usually marked down first.
constexpr Duration kHoldMax = std::chrono::seconds(2);
// One connection may have this many reports held, and as many revivals, since each may be large.
constexpr std::ptrdiff_t kHeldMax = 8;

template <typename Held>
Status CheckHeldQuota(PendingRequest pending, const std::vector<Held>& held) {
  const auto its = [&](const Held& other) {
    return other.pending.connection == pending.connection;
  };
  return std::count_if(held.begin(), held.end(), its) < kHeldMax ? Ok() : TooManyRequests();
}

}  // namespace

Status TooManyRequests() {
  return Fail(Code::kUnavailable, "the manager has yet to answer this client's earlier requests");
}

std::string SerializeResponse(std::uint64_t request, const Status& status, pb::Response& response) {
  response.set_id(request);
  response.set_code(static_cast<std::uint32_t>(status.code()));
  response.set_message(MessageOf(status));
  return response.SerializeAsString();
}

void Requests::OnRequest(ConnectionId connection, const pb::Request& request, bool read_only) {
  const PendingRequest pending{connection, request.id()};
  pb::Response response;
  if (const std::optional<Status> status =
          read_only ? ServeReader(pending, request, response) : Serve(pending, request, response)) {
    Answer(pending, *status, response);
  }
}

void Requests::OnGone(ConnectionId connection) {
  const auto its = [&](const auto& held) { return held.pending.connection == connection; };
  std::erase_if(reports_, its);
  std::erase_if(revives_, its);
  std::erase_if(replies_, [&](const Reply& reply) { return reply.connection == connection; });
  deps_.barriers.OnGone(connection);
}

std::optional<Status> Requests::ServeReader(PendingRequest pending, const pb::Request& request,
                                            pb::Response& response) {
  if (request.has_sync()) return Ok();
  // A read-only client may send create_table, because for an existing table that only opens it.
  if (const pb::TableSpec& spec = request.create_table().spec();
      spec.staged_by() == 0 && CheckName("table", spec.name()).ok()) {
    const TableId table = deps_.map_store.draft().TableNamed(spec.name());
    response.set_table(Raw(table));
    if (table != TableId{}) return Ok();
    return Fail(
        Code::kPermissionDenied,
        "there is no table '{}', and this client has the read-only secret, which cannot create "
        "one; check the name, or connect with the cluster's full secret",
        spec.name());
  }
  // A read-only client's report waits for the next regular round of polls, so that such clients
  // cannot make work for the servers.
  if (request.has_report()) return Hold(HeldReport{pending, deps_.registry.next_poll(), deps_.now});
  return Fail(Code::kPermissionDenied,
              "this client has the read-only secret, which lets it pull from existing tables and "
              "change nothing; connect with the cluster's full secret");
}

std::optional<Status> Requests::Serve(PendingRequest pending, const pb::Request& request,
                                      pb::Response& response) {
  const auto heard = [&](std::uint64_t session) {
    deps_.watch.HeardDirectly(SessionId{session}, pending.connection);
    return SessionId{session};
  };
  switch (request.kind_case()) {
    case pb::Request::kSync:
      return Ok();
    case pb::Request::kOpenSession: {
      CR_RETURN_IF_ERROR(CheckFormed(deps_.map_store.draft()));
      const pb::Request::OpenSession& open = request.open_session();
      Status status = deps_.sessions.Open(
          {SessionId{open.session()}, open.label(), Duration(open.timeout_us()), open.group(),
           open.size(), open.has_rank() ? std::optional(open.rank()) : std::nullopt});
      heard(open.session());
      return status;
    }
    case pb::Request::kCloseSession:
      return deps_.sessions.Close(SessionId{request.close_session().session()},
                                  request.close_session().unfinished());
    case pb::Request::kUseTable:
      return deps_.sessions.UseTable(heard(request.use_table().session()),
                                     TableId{request.use_table().table()});
    case pb::Request::kBarrier: {
      const SessionId worker = heard(request.barrier().session());
      CR_RETURN_IF_ERROR(deps_.sessions.CheckWorker(worker));
      const pb::Request::Barrier& barrier = request.barrier();
      if (barrier.has_value()) {
        CR_RETURN_IF_ERROR(deps_.barriers.Share(worker, barrier.number(), barrier.value()));
      }
      if (barrier.collect()) {
        deps_.barriers.Collect(pending, worker, barrier.number());
      } else {
        deps_.barriers.Arrive(pending, worker, barrier.number());
      }
      return std::nullopt;
    }
    case pb::Request::kSuspend:
      return deps_.sessions.Suspend(heard(request.suspend().session()), request.id(),
                                    request.suspend().suspended(), request.suspend().iteration());
    case pb::Request::kCreateTable: {
      CR_RETURN_IF_ERROR(CheckFormed(deps_.map_store.draft()));
      const pb::TableSpec& spec = request.create_table().spec();
      const Result<TableId> table =
          spec.staged_by() == 0
              ? CreateTable(deps_.map_store, spec)
              : StageTable(deps_.map_store, deps_.watch, request.id(), request.create_table());
      if (table.ok()) response.set_table(Raw(*table));
      return table.status();
    }
    case pb::Request::kConfigureTable:
      CR_RETURN_IF_ERROR(deps_.sessions.CheckInOrder(SessionId{request.configure_table().session()},
                                                     request.id(),
                                                     TableId{request.configure_table().table()}));
      return ConfigureTable(deps_.map_store, request.configure_table());
    case pb::Request::kDropTable:
      return DropTable(deps_.map_store, TableId{request.drop_table().table()});
    case pb::Request::kRenameTable:
      return RenameTable(deps_.map_store, request.rename_table());
    case pb::Request::kPublishTables:
      return PublishTables(deps_.map_store, deps_.watch, request.id(), request.publish_tables());
    case pb::Request::kBeginExport:
      return BeginExport(deps_.map_store, TableId{request.begin_export().table()},
                         request.begin_export().number());
    case pb::Request::kOfferInputs:
      return deps_.scheduler.Offer(request.id(), request.offer_inputs());
    case pb::Request::kForgetInputs:
      return deps_.scheduler.Forget(request.forget_inputs());
    case pb::Request::kTakeChunk:
      return deps_.scheduler.Take(request.id(), request.take_chunk(), response);
    case pb::Request::kFinishChunk:
      return deps_.scheduler.Finish(request.finish_chunk());
    case pb::Request::kReport:
      return Hold(HeldReport{pending, deps_.registry.PollSoon(), deps_.now});
    case pb::Request::kDrain:
      return deps_.chains.Drain(ServerId{request.drain().server()});
    case pb::Request::kAcknowledge:
      return deps_.rollbacks.Acknowledge(MapVersion{request.acknowledge().version()});
    case pb::Request::kRevive: {
      HeldRevive revive{pending,
                        {},
                        request.revive().empty(),
                        ServerId{request.revive().from()},
                        request.revive().discard(),
                        deps_.now};
      for (const std::uint32_t arc : request.revive().arcs()) revive.arcs.push_back(ArcId{arc});
      return Hold(std::move(revive));
    }
    default:
      break;
  }
  return Fail(Code::kInvalidArgument, "the manager does not know this request; upgrade it");
}

std::optional<Status> Requests::Hold(HeldReport report) {
  CR_RETURN_IF_ERROR(CheckHeldQuota(report.pending, reports_));
  reports_.push_back(report);
  return std::nullopt;
}

std::optional<Status> Requests::Hold(HeldRevive revive) {
  const ClusterMap& map = deps_.map_store.draft();
  for (const ArcId arc : revive.arcs) {
    if (Raw(arc) < map.settings().arcs) continue;
    return Fail(Code::kInvalidArgument, "there is no arc {}; the last is {}", Raw(arc),
                map.settings().arcs - 1);
  }
  if (!CheckFormed(map).ok()) return Ok();
  CR_RETURN_IF_ERROR(deps_.map_store.Admit());
  CR_RETURN_IF_ERROR(CheckHeldQuota(revive.pending, revives_));
  const std::set<ArcId> distinct(revive.arcs.begin(), revive.arcs.end());
  revive.arcs = std::vector(distinct.begin(), distinct.end());
  revives_.push_back(std::move(revive));
  return std::nullopt;
}

bool Requests::Finish(const HeldReport& report) {
  const std::vector<ServerId> unanswered = deps_.registry.Unanswered(report.poll);
  if (!unanswered.empty() && deps_.now - report.since < kHoldMax) return false;
  pb::Response response;
  WriteReport(deps_.map_store, deps_.registry, deps_.estimator.Estimate(), deps_.watch, unanswered,
              *response.mutable_report());
  Answer(report.pending, Ok(), response);
  return true;
}

bool Requests::Finish(HeldRevive& revive) {
  pb::Response response;
  if (deps_.now - revive.since >= kHoldMax) {
    Answer(revive.pending, Fail(Code::kUnavailable, "not every server has said what it holds"),
           response);
    return true;
  }
  // The holdings must be polled under the final map, since a server may drop or overwrite a replica
  // on seeing a newer one.
  if (!deps_.map_store.clean()) return false;
  const MapVersion version = deps_.map_store.draft().version;
  if (std::exchange(revive.version, version) != version) {
    revive.poll = deps_.registry.PollForHoldings();
    revive.polled = deps_.now;
  } else if (deps_.now - revive.polled >= kPingInterval) {
    // The poll is repeated for a lane that came up since, or answered two polls with one heartbeat.
    deps_.registry.PollForHoldings();
    revive.polled = deps_.now;
  }
  if (!deps_.registry.HoldingsFresh(revive.poll, version)) return false;
  std::vector<ArcId> revived;
  Status status;
  if (revive.from != ServerId{}) {
    status = deps_.chains.ReviveFrom(revive.from, revive.arcs, revived);
  } else if (revive.discard) {
    deps_.chains.Discard(revive.arcs, revived);
  } else {
    status = deps_.chains.Revive(revive.arcs, revive.empty, revived);
  }
  for (const ArcId arc : revived) response.add_revived(Raw(arc));
  Answer(revive.pending, status, response);
  return true;
}

std::vector<Requests::Reply> Requests::TakeReplies() {
  for (auto revive = revives_.begin(); revive != revives_.end();) {
    revive = Finish(*revive) ? revives_.erase(revive) : revive + 1;
  }
  std::erase_if(reports_, [&](const HeldReport& report) { return Finish(report); });
  for (const auto& [pending, status, values] : deps_.barriers.TakeAnswers()) {
    pb::Response response;
    if (values != nullptr) values->WriteTo(response);
    Answer(pending, status, response);
  }
  return std::exchange(replies_, {});
}

void Requests::Answer(PendingRequest pending, const Status& status, pb::Response& response) {
  replies_.push_back({pending.connection, SerializeResponse(pending.request, status, response)});
}

}  // namespace cr::membership
