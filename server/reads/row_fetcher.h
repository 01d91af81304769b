#pragma once

#include <absl/functional/function_ref.h>

#include <algorithm>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "server/cold/cold_reader.h"
#include "server/frontend/request_counters.h"
#include "server/frontend/slices.h"

namespace cr::server {

// Gets the cold rows that a request needs, so that the request can then run in a step that cannot
// block.
//
// A caller keeps a Fetch, which starts as null, and calls again after each wake-up until the call
// returns true. The first look-up that is ready suffices, whatever has moved meanwhile.
class RowFetcher {
 public:
  using Fetch = std::shared_ptr<ColdLookup>;
  using Runs = std::span<const TableRun>;

  // A move travels in a delta, and pushes another row out, so it takes memory until it commits.
  class Transit {
   public:
    virtual ~Transit() = default;
    virtual bool Congested(std::uint64_t bytes) const = 0;
    virtual void NoteMoved(std::uint64_t bytes) = 0;
  };

  // `wake` must give the arc a turn, and must stay usable after the fetcher has gone.
  RowFetcher(ArcState& state, const ClusterMap& map, ColdReader& reader, RequestCounters& counters,
             Transit& transit, ColdReader::Wake wake);

  static bool MayBeCold(const TableRun& run) {
    return run.shard != nullptr && run.shard->summary.cold_rows != 0 && !run.keys.list.empty();
  }
  static bool MayBeCold(Runs runs) {
    return std::ranges::any_of(runs, [](const TableRun& run) { return MayBeCold(run); });
  }

  // The runs must be bound.
  static bool AllInMemory(Runs runs);

  // Returns true if it knows every cold row of the runs, and has then called
  // `found(run, index of the key, record)` for each. The runs must be bound.
  using Found = absl::FunctionRef<void(const TableRun&, std::size_t, const ColdRecord&)>;
  [[nodiscard]] bool Find(Runs runs, Fetch& fetch, Found found);
  [[nodiscard]] bool Find(Runs runs, Fetch& fetch) {
    return Find(runs, fetch, [](const TableRun&, std::size_t, const ColdRecord&) {});
  }
  // Does the same, and moves those rows into memory. Only a head may call this. Rows move out only
  // between requests, so the caller then has them all.
  enum class Counted { kHere, kByCaller };  // This says who counts the rows as in transit.
  [[nodiscard]] bool MoveIn(Runs runs, Fetch& fetch, Counted counted = Counted::kHere);

  // Writes the cold rows into what a pull of the runs gave. Find must just have succeeded.
  void FillIn(Runs runs, Fetch& fetch, float* pulled);

  // A move is logged, so while a disk of the chain is full, pulls must leave rows where they are.
  bool pulls_move_rows() const { return pulls_move_rows_; }
  void set_pulls_move_rows(bool move) { pulls_move_rows_ = move; }

  // Whether the chain has no memory now for moving the rows of a pull.
  bool Congested(const Read& read) const { return transit_.Congested(read.answer_bytes); }

  // As ColdReader::ReadRange.
  std::shared_ptr<ColdRange> ReadRange(const Shard& shard, KeyRange range, std::size_t count,
                                       ColdReader::Wanted wanted);

  // Whether some read has become ready since the last call.
  bool TakeWakeUp() { return wake_.TakeWakeUp(); }

 private:
  struct Absent {
    const TableRun* run;
    std::size_t index;
    std::optional<RecordFloats> record;  // Nothing, if only the disk can tell.
  };

  void ListAbsent(const TableRun& run, const ColdLookup* lookup);
  Fetch LookUpAbsent();

  ArcState& state_;
  const ClusterMap& map_;
  ColdReader& reader_;
  RequestCounters& counters_;
  Transit& transit_;
  NotedWake wake_;
  std::vector<Absent> absent_;
  bool pulls_move_rows_ = true;
};

}  // namespace cr::server
