#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/proto/manager.pb.h"
#include "membership/clients/session_watch.h"
#include "membership/clients/sessions.h"
#include "membership/state/map_store.h"

namespace cr::membership {

// Refuses an input whose names or size no job may have.
Status CheckInput(const InputInfo& input);
// The most that it takes in an encoded map.
std::size_t EncodedBytes(const InputInfo& input);
// As Ledger::Admit, for inputs. They get only a part of the map, so that workers can still join to
// finish them.
Status AdmitInputs(Ledger& ledger, std::size_t growth_bytes);

// Keeps the draft's inputs, and hands their chunks to workers. Each request is as
// core/proto/manager.proto describes it, and changes nothing if it fails. `request` is its id.
class Scheduler {
 public:
  Scheduler(Ledger& ledger, const Sessions& sessions, SessionWatch& watch)
      : ledger_(ledger), sessions_(sessions), watch_(watch) {}

  Status Offer(std::uint64_t request, const pb::Request::OfferInputs& offer);
  Status Forget(const pb::Request::ForgetInputs& forget);
  Status Take(std::uint64_t request, const pb::Request::TakeChunk& take, pb::Response& response);
  Status Finish(const pb::Request::FinishChunk& finish);

 private:
  // A worker's view of its job.
  struct Job {
    SessionId worker{};
    TableId table{};
    std::string_view group;

    bool Has(const InputInfo& input) const { return input.table == table && input.group == group; }
  };
  struct Chunk {
    InputId input{};  // None if there is no such chunk.
    std::uint64_t index = 0;
  };
  // The first chunk of each kind.
  struct Choice {
    Chunk held;       // The worker's own.
    Chunk abandoned;  // Of a worker that is gone.
    Chunk fresh;
  };

  const ClusterMap& map() const { return ledger_.draft(); }
  Result<Job> JobOf(std::uint64_t session, std::uint32_t table) const;
  Choice Choose(const Job& job) const;
  Status HandOn(const Job& job, Chunk chunk);
  Status HandOut(const Job& job, Chunk chunk);

  Ledger& ledger_;
  const Sessions& sessions_;
  SessionWatch& watch_;
};

}  // namespace cr::membership
