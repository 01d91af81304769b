#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "server/rows/rows.h"

namespace cr::server {

// A key's last write.
struct Stamp {
  Duration time{};                // On the clock of Stamps::Summary.
  std::uint32_t last_export = 0;  // The table's latest export that the head then knew of.
  bool erased = false;            // Whether the stamp is a tombstone.
};

// A stamp is stored as three finite floats.
std::array<float, 3> PackStamp(const Stamp& stamp);
Stamp UnpackStamp(const float* floats);

// The stamps of one table on one arc: those of the rows in memory, in a table that erases rows by
// age, and the tombstones of a table that tracks changes for exports. They are kept as rows of
// their own, and so are replicated and stored as rows are.
class Stamps {
 public:
  // This struct is stored and sent as it lies in memory.
  struct Summary {
    // Counts the time for which the arc has had a head, so no wall clock matters. No stamp is
    // later than this clock.
    Duration clock{};
    // Changes stamped with this export or an earlier one may be missing.
    std::uint64_t forgotten = 0;

    bool operator==(const Summary&) const = default;
  };
  using Visit = std::function<void(Key, const Stamp&)>;

  Stamps();

  const Summary& summary() const { return summary_; }
  void SetSummary(const Summary& summary);
  void Put(std::span<const Key> keys, const Stamp& stamp);
  void Remove(std::span<const Key> keys);
  std::optional<Stamp> Find(Key key) const;
  std::uint64_t size() const { return rows_->RowCount(); }

  // Visits the next page of a pass, as Rows::NextPage does. A pass takes at most Pages() calls.
  bool VisitPage(Rows::Cursor& cursor, const Visit& visit) const;
  std::uint64_t Pages() const;
  void VisitAll(const Visit& visit) const;

  // The methods below work as those of Rows do. An image is the summary, followed by an image of
  // the stamps if there are any.
  void Track(Tracker tracker, bool on);
  bool HasChanges(Tracker tracker) const;
  void TakeChanges(Tracker tracker, ByteWriter& out);
  // Always writes an image, even at the end of the pass, so that every pass holds the summary.
  bool NextPage(Rows::Cursor& cursor, bool unsaved_only, std::size_t bytes_max, ByteWriter& out);
  void MarkAllSaved() { rows_->MarkAllSaved(); }
  std::uint64_t UnsavedBytes() const { return rows_->UnsavedBytes(); }
  bool Valid(std::span<const std::byte> image) const;
  void Apply(std::span<const std::byte> image);
  void NumberInKeyOrder() { rows_->NumberInKeyOrder(); }
  std::uint64_t Digest() const;
  std::uint64_t ImageBytes() const { return rows_->ImageBytes(); }
  std::uint64_t MemoryBytes() const { return rows_->MemoryBytes(); }

 private:
  std::unique_ptr<Rows> rows_;
  Summary summary_;
  // Both arrays are indexed by Tracker.
  std::array<bool, 2> tracking_{};
  std::array<bool, 2> summary_changed_{};
};

}  // namespace cr::server
