#include "worker/routing/slice_encoder.h"

#include <algorithm>
#include <cmath>

namespace cr::worker {
namespace {

// A value this large may overflow its row and be refused. Its rounding error must not then be added
// to the key's next push.
constexpr float kFeedbackLimit = 0x1p60F;

}  // namespace

SliceEncoder::SliceEncoder(const TableSpec& spec, std::size_t residual_bytes_an_arc)
    : filters_(spec.filters),
      dim_(spec.dim),
      dense_(spec.dense()),
      // A value that replaces the last one owes it nothing.
      feedback_((filters_.push != Precision::kFp32 || filters_.push_threshold != 0) &&
                !Shape(spec).last_wins),
      residual_bytes_(residual_bytes_an_arc) {}

// A value that is held back travels as a zero.
PackSteps SliceEncoder::Steps() {
  return {filters_.zeros || filters_.push_threshold != 0, filters_.lz4 ? &values_lz4_ : nullptr};
}

WireArray SliceEncoder::EncodeValues(WriteKind kind, const Slice& slice) {
  const Bytes& values = slice.values;
  if (values.empty()) return {};
  const bool update = kind == WriteKind::kUpdate;
  if (update && feedback_) {
    Residuals& residuals =
        residuals_.try_emplace(slice.arc, dim_, dense_, residual_bytes_).first->second;
    if (residuals.has_capacity()) {
      return EncodeWithFeedback(slice, reinterpret_cast<const float*>(values.data()), residuals);
    }
  }
  return PackValues(values, std::size_t{slice.rows} * dim_,
                    update ? filters_.push : Precision::kFp32, Steps());
}

WireArray SliceEncoder::EncodeWithFeedback(const Slice& slice, const float* values,
                                           Residuals& residuals) {
  const Keys keys = slice.KeysIn();
  const std::size_t count = keys.count * dim_;
  const auto threshold = static_cast<float>(filters_.push_threshold);
  const Buffer owed_buffer(count * sizeof(float));
  const Buffer sent_buffer(Padded(count * sizeof(float)));
  auto* const owed = reinterpret_cast<float*>(owed_buffer.data());
  auto* const sent = reinterpret_cast<float*>(sent_buffer.data());
  if (count % 2 != 0) sent[count] = 0;

  // A zero stays a zero, and leaves its residual for later: it is cheap, and may mean "no news".
  for (std::size_t row = 0; row < keys.count; ++row) {
    const std::size_t start = row * dim_;
    const bool any =
        std::any_of(values + start, values + start + dim_, [](float value) { return value != 0; });
    float* const residual = any ? residuals.Find(keys[row]) : nullptr;
    for (std::size_t i = start; i < start + dim_; ++i) {
      owed[i] = values[i];
      if (residual != nullptr && values[i] != 0 && std::isfinite(values[i] + residual[i - start])) {
        owed[i] += std::exchange(residual[i - start], 0);
      }
      sent[i] = std::abs(owed[i]) <= threshold ? 0 : owed[i];
    }
  }
  WireArray packed = PackValues(sent_buffer.Share(), count, filters_.push, Steps(), sent);
  for (std::size_t row = 0; row < keys.count; ++row) {
    const std::size_t start = row * dim_;
    if (std::equal(owed + start, owed + start + dim_, sent + start)) continue;
    float* const residual = residuals.At(keys[row]);
    for (std::size_t i = 0; i < dim_; ++i) {
      const float left = residual[i] + (owed[start + i] - sent[start + i]);
      if (std::abs(owed[start + i]) < kFeedbackLimit && std::isfinite(left)) residual[i] = left;
    }
  }
  return packed;
}

WireArray SliceEncoder::EncodeKeys(const Bytes& keys) {
  return filters_.lz4 ? PackKeys(keys, &keys_lz4_) : WireArray{keys};
}

void SliceEncoder::DropResiduals(const Slice& slice) {
  const auto residuals = residuals_.find(slice.arc);
  if (residuals == residuals_.end()) return;
  const Keys keys = slice.KeysIn();
  for (std::size_t row = 0; row < keys.count; ++row) {
    if (float* const residual = residuals->second.Find(keys[row])) std::fill_n(residual, dim_, 0);
  }
}

}  // namespace cr::worker
