#include "core/filters/packed_answer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "core/filters/narrow.h"

namespace cr {
namespace {

float* FloatsOf(const Buffer& buffer) { return reinterpret_cast<float*>(buffer.data()); }

template <typename Visit>
void ForEachSet(std::span<const std::byte> bits, Visit visit) {
  for (std::size_t at = 0; at < bits.size(); ++at) {
    for (unsigned left = Raw(bits[at]); left != 0; left &= left - 1) {
      visit(at * 8 + static_cast<std::size_t>(std::countr_zero(left)));
    }
  }
}

void Patch(std::span<const float> before, std::span<const std::byte> changes, const float* values,
           float* out) {
  std::ranges::copy(before, out);
  ForEachSet(changes, [&](std::size_t i) { out[i] = *values++; });
}

// An answer may wait long, and is counted at its packed size. So it must not pin the much larger
// buffer that it was packed in.
WireArray ShrinkToFit(WireArray array, std::size_t buffer_bytes) {
  if (array.bytes.size() < buffer_bytes / 2) array.bytes = Bytes::Copy(array.bytes.span());
  return array;
}

bool ReadValues(ByteReader& payload, std::uint32_t packed_bytes, std::span<float> out) {
  if (packed_bytes != 0) {
    return UnpackValues(payload.GetArray<std::byte>(packed_bytes), out) && payload.done();
  }
  std::ranges::copy(payload.GetArray<float>(out.size()), out.begin());
  return payload.done();
}

}  // namespace

PackedAnswer PackAnswer(const Bytes& rows, std::size_t count, const FilterSpec& filters,
                        Lz4Backoff& lz4, std::span<const float> before, bool want_seen) {
  const PackSteps steps{filters.zeros, filters.lz4 ? &lz4 : nullptr};
  const Buffer seen(want_seen ? count * sizeof(float) : 0);
  if (!before.empty()) {
    CR_CHECK(before.size() == count);
    const auto* values = reinterpret_cast<const float*>(rows.data());
    const double threshold = filters.pull_threshold;
    std::vector<std::byte> changes((count + 7) / 8);
    const Buffer changed(Padded((count + 1) * sizeof(float)));
    float* const gathered = FloatsOf(changed);
    std::size_t changed_count = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const unsigned far = std::abs(double{values[i]} - before[i]) <= threshold ? 0 : 1;
      changes[i / 8] |= static_cast<std::byte>(far << i % 8);
      gathered[changed_count] = values[i];
      changed_count += far;
    }
    gathered[changed_count] = 0;
    if ((count - changed_count) * WidthOf(filters.pull) > Padded(1 + changes.size())) {
      const WireArray packed = PackValues(changed.Share(0, Padded(changed_count * sizeof(float))),
                                          changed_count, filters.pull, steps, gathered);
      PackedAnswer answer{ShrinkToFit(PackBits(changes), changes.size()),
                          ShrinkToFit(packed, changed.size()), seen.Share()};
      if (want_seen) Patch(before, changes, gathered, FloatsOf(seen));
      return answer;
    }
  }
  const WireArray packed = PackValues(rows, count, filters.pull, steps, FloatsOf(seen));
  return {{}, ShrinkToFit(packed, rows.size()), seen.Share()};
}

bool UnpackAnswer(std::span<const std::byte> payload, std::uint32_t packed_changes,
                  std::uint32_t packed_values, std::span<const float> before,
                  std::span<float> out) {
  ByteReader reader(payload);
  if (packed_changes == 0) return ReadValues(reader, packed_values, out);
  std::vector<std::byte> changes((out.size() + 7) / 8);
  if (before.size() != out.size() ||
      !UnpackBits(reader.GetArray<std::byte>(packed_changes), changes)) {
    return false;
  }
  std::size_t count = 0;
  std::size_t end = 0;
  ForEachSet(changes, [&](std::size_t i) {
    ++count;
    end = i + 1;
  });
  const Buffer changed(count * sizeof(float));
  if (end > out.size() || !ReadValues(reader, packed_values, {FloatsOf(changed), count})) {
    return false;
  }
  Patch(before, changes, FloatsOf(changed), out.data());
  return true;
}

}  // namespace cr
