#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "worker/link/context.h"
#include "worker/routing/server_caches.h"
#include "worker/routing/slice_encoder.h"
#include "worker/slicing/slices.h"

namespace cr::pb {
class Pull;
class PullSlice;
class Push;
class PushSlice;
class Query;
}  // namespace cr::pb

namespace cr::worker {

class Stream;

// What the slices of one call share.
struct Request {
  std::uint32_t WidthOf(std::size_t part) const {
    return partition != nullptr ? partition->parts[part].width : width;
  }
  std::size_t FloatsOf(const Slice& slice) const {
    return slice.cut != nullptr ? slice.cut->floats : std::size_t{slice.rows} * width;
  }

  Tables tables;            // The end of an iteration has none.
  std::uint32_t width = 0;  // These two as in WriteBatch.
  std::shared_ptr<Partition> partition;
  std::shared_ptr<SliceEncoder> encoder;  // Null unless the one table has filters.
  // The last frame that listed `tables`, and the index of the first of them in that list.
  std::uint64_t listed_in = 0;
  std::uint32_t listed_at = 0;
};
using RequestPtr = std::shared_ptr<Request>;

// Gathers slices into frames, for one connection at a time, and maps tickets to their streams.
class Outbox {
 public:
  explicit Outbox(Context& context);
  ~Outbox();

  std::uint64_t Issue(Stream* stream);
  void Retire(std::uint64_t ticket) { tickets_.erase(ticket); }
  // Null for a ticket that was answered or given up.
  Stream* Holder(std::uint64_t ticket) const;

  // The pulls that follow have `max_age`.
  void Begin(ConnectionId connection, std::optional<Duration> max_age = {}) {
    connection_ = connection;
    max_age_ = max_age;
  }
  ConnectionId connection() const { return connection_; }
  // These add a slice with its ticket, arc and runs. The caller then attaches its arrays, and
  // encodes its other fields. Frames are filled by the size of their arrays before any filter.
  pb::PushSlice& AddPush(std::uint64_t ticket, const Slice& slice, Request& request);
  pb::PullSlice& AddPull(std::uint64_t ticket, const Slice& slice, Request& request,
                         std::size_t clock_parts);
  // Attaches the keys as the table's filters have them. A slice that is sent `again` has them all.
  SentKeys AttachKeys(const Slice& slice, const Request& request, bool again);
  void AttachValues(const Bytes& values);
  void Send(const pb::Query& query);
  void Flush();

  ServerCaches& caches() { return caches_; }

 private:
  void Send(OutFrame frame);
  void ReserveInFrame(std::size_t bytes, std::size_t items, const Slice& slice,
                      const Request& request);
  template <typename Message>
  auto& AddSlice(Message& frame, std::uint64_t ticket, const Slice& slice, Request& request);

  Context& context_;
  absl::flat_hash_map<std::uint64_t, Stream*> tickets_;
  std::uint64_t last_ticket_ = 0;
  ServerCaches caches_;

  // The frame that is being filled.
  ConnectionId connection_{};
  std::optional<Duration> max_age_;
  std::uint64_t frame_number_ = 1;
  std::unique_ptr<pb::Push> push_;
  std::unique_ptr<pb::Pull> pull_;
  std::vector<Bytes> keys_;
  std::vector<Bytes> values_;
  std::size_t bytes_ = 0;
  std::size_t items_ = 0;
  std::size_t runs_ = 0;  // At least the frame's runs, and at least its tables.
};

}  // namespace cr::worker
