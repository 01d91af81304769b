#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>

#include "core/proto/manager.pb.h"
#include "membership/clients/session_watch.h"
#include "membership/clients/sessions.h"
#include "membership/state/map_store.h"

namespace cr::membership {

// Refuses an input whose names or number of chunks are out of range.
Status CheckInput(const InputInfo& input);
// Returns an upper bound on the input's size in an encoded map.
std::size_t EncodedBytes(const InputInfo& input);
// Does for inputs what MapStore::Admit does. Inputs have a quota within the map: if they could fill
// it, no worker could join to finish them.
Status AdmitInputs(MapStore& map_store, std::size_t growth_bytes);

// Maintains the draft's inputs, and assigns their chunks to workers. core/proto/manager.proto
// describes each request. A request that fails changes nothing. `request` is the request's id.
class Scheduler {
 public:
  Scheduler(MapStore& map_store, const Sessions& sessions, SessionWatch& watch)
      : map_store_(map_store), sessions_(sessions), watch_(watch) {}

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
    InputId input{};  // Zero if there is no such chunk.
    std::uint64_t index = 0;
  };
  // The candidates for a worker's next chunk: the first of each kind.
  struct Choice {
    Chunk held;       // This worker holds the chunk already.
    Chunk abandoned;  // The chunk's worker is gone.
    Chunk fresh;
  };

  const ClusterMap& map() const { return map_store_.draft(); }
  Result<Job> JobOf(std::uint64_t session, std::uint32_t table) const;
  // Brings `by_name_` and `indexed_bytes_` up to date, in time that follows the new inputs.
  void IndexNewInputs();
  const InputInfo* Find(const Job& job, const std::string& name) const;
  Choice Choose(const Job& job, const pb::Request::TakeChunk& take) const;
  Status Reassign(const Job& job, Chunk chunk);
  Status AssignFresh(const Job& job, Chunk chunk);

  MapStore& map_store_;
  const Sessions& sessions_;
  SessionWatch& watch_;
  // These two may still count inputs that are gone.
  absl::flat_hash_map<std::tuple<TableId, std::string, std::string>, InputId> by_name_;
  std::size_t indexed_bytes_ = 0;
  InputId indexed_through_{};
};

}  // namespace cr::membership
