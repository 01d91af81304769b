#pragma once

#include <absl/functional/function_ref.h>
#include <google/protobuf/repeated_field.h>

#include <memory>
#include <span>
#include <vector>

#include "core/map/cluster_map.h"
#include "server/frontend/payload_decoder.h"
#include "server/frontend/slices.h"

namespace cr::server {

// Turns the slices of one untrusted frame into runs, and finds the rows of all those runs in one
// pass, so that a short run waits for memory no longer than a long one.
//
// For each frame, call Begin, then Add for every slice, and then Decode.
class FrameRuns {
 public:
  using Pairs = google::protobuf::RepeatedField<std::uint32_t>;
  // What each row brings along in the payload.
  enum class Values { kNone, kWeights, kFullRows };

  struct Slice {
    ArcId arc;
    std::size_t first_run;
    std::size_t run_count;
    // Decode sets the rest.
    bool keys_unknown = false;
    SliceArrays arrays;
  };

  FrameRuns(const ClusterMap& map, KeptArrays& lists, KeptPulls& pulls)
      : map_(map), lists_(lists), pulls_(pulls) {}

  // Begin and Add return false if the frame is malformed.
  [[nodiscard]] bool Begin(const Pairs& tables);
  [[nodiscard]] bool Add(std::uint32_t arc, const Pairs& runs, const SentKeys& keys, Values values,
                         std::uint32_t packed_value_bytes);
  // `led_state` gives the state of an arc that this lane leads, and null for any other. Only the
  // runs of led arcs get shards and hints. With `will_keep`, arrays() pins no part of the frame.
  Status Decode(ConnectionId connection, const Frame& frame, bool will_keep,
                absl::FunctionRef<ArcState*(ArcId)> led_state);

  std::span<const Slice> slices() const { return slices_; }
  std::span<TableRun> RunsOf(const Slice& slice) const {
    return std::span(memory_->runs).subspan(slice.first_run, slice.run_count);
  }
  // This keeps the runs and their arrays alive.
  std::shared_ptr<const void> memory() const { return memory_; }
  // This keeps only the arrays alive, the row numbers among them.
  std::shared_ptr<const void> arrays() const { return memory_->arrays; }
  std::size_t array_bytes() const;
  // Lets go of the frame.
  void End();

 private:
  struct Table {
    TableId id;
    const TableSpec* spec;
    std::uint32_t width;
  };
  struct Memory {
    std::vector<TableRun> runs;
    std::shared_ptr<std::vector<Bytes>> arrays = std::make_shared<std::vector<Bytes>>();
    Buffer addresses;
  };

  void GiveArrays(const Slice& slice, const SentKeys& keys, ArcState* state);
  void FindAllRows(std::size_t key_count);

  const ClusterMap& map_;
  KeptArrays& lists_;
  KeptPulls& pulls_;
  std::shared_ptr<Memory> memory_;
  // These are reused for every frame.
  std::vector<Table> tables_;
  std::vector<Slice> slices_;
  std::vector<SentArrays> sent_;
  std::vector<std::uint32_t> widths_;  // The floats that each row of a run has in the payload.
  std::vector<RowSearch> searches_;
};

}  // namespace cr::server
