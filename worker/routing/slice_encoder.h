#pragma once

#include <map>

#include "core/filters/packing.h"
#include "worker/routing/residuals.h"
#include "worker/slicing/slices.h"

namespace cr::worker {

// Puts one session's slices for one table through the table's filters.
//
// Residuals are kept by arc, and an arc's slices are the same whoever leads it. So the values that
// come out depend on neither the number of servers nor on timing.
class SliceEncoder {
 public:
  SliceEncoder(const TableSpec& spec, std::size_t residual_bytes_an_arc);

  const FilterSpec& filters() const { return filters_; }

  // Moves the residuals on, so call it once for each slice, in order, and keep the result.
  WireArray EncodeValues(WriteKind kind, const Slice& slice);
  WireArray EncodeKeys(const Bytes& keys);
  // For rows that are set or erased, whose earlier pushes no longer matter.
  void DropResiduals(const Slice& slice);

 private:
  PackSteps Steps();
  WireArray EncodeWithFeedback(const Slice& slice, const float* values, Residuals& residuals);

  const FilterSpec filters_;
  const std::uint32_t dim_;
  const bool dense_;
  const bool feedback_;
  const std::size_t residual_bytes_;
  Lz4Backoff keys_lz4_;
  Lz4Backoff values_lz4_;
  std::map<ArcId, Residuals> residuals_;
};

}  // namespace cr::worker
