#pragma once

#include <span>

#include "worker/slicing/slices.h"

namespace cr::worker {

// Uninitialised, and from the pool when it is large.
template <typename T>
class Array {
 public:
  explicit Array(std::size_t count = 0) : buffer_(count * sizeof(T)) {}

  T* data() const { return reinterpret_cast<T*>(buffer_.data()); }
  Bytes Share(std::size_t count) const { return buffer_.Share(0, count * sizeof(T)); }

 private:
  Buffer buffer_;
};

// Keys and values, which are the caller's until a repeated key makes a copy necessary.
struct Distinct {
  std::span<const Key> keys;
  std::span<const float> values;
  Array<Key> key_storage{0};
  Array<float> value_storage{0};
};

// Leaves each key once, where it first came, with its values summed in order or with the last of
// them. There is at least one key. Fails if a sum is not finite, or loses a count.
Result<Distinct> Merge(const Shape& shape, WriteKind kind, std::span<const Key> keys,
                       std::span<const float> values);

}  // namespace cr::worker
