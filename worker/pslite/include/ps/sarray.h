#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include <ps/base.h>
#include <ps/range.h>

namespace ps {

// An array of plain values whose copies and segments share its memory, which lives as long as any
// of them. An array that grows beyond its capacity moves to memory of its own.
template <typename V>
class SArray {
 public:
  SArray() = default;
  // There are no moves, so an array keeps its contents after std::move.
  SArray(const SArray&) = default;
  SArray& operator=(const SArray&) = default;
  explicit SArray(std::size_t count, V value = V()) { resize(count, value); }

  // These copy the values.
  explicit SArray(const std::vector<V>& values) { CopyFrom(values.begin(), values.end()); }
  template <typename W>
  SArray(const std::initializer_list<W>& values) {  // NOLINT(google-explicit-constructor)
    CopyFrom(values.begin(), values.end());
  }
  template <typename W>
  SArray& operator=(const std::initializer_list<W>& values) {
    CopyFrom(values.begin(), values.end());
    return *this;
  }

  // These copy nothing. If `deletable`, the memory is from new[] and the array takes it over.
  SArray(V* values, std::size_t count, bool deletable = false) {
    reset(values, count, [deletable](V* owned) {
      if (deletable) delete[] owned;
    });
  }
  explicit SArray(const std::shared_ptr<std::vector<V>>& values)
      : memory_(values, values->data()), size_(values->size()), capacity_(size_) {}
  template <typename Deleter>
  void reset(V* values, std::size_t count, Deleter deleter) {
    memory_ = std::shared_ptr<V>(values, std::move(deleter));
    size_ = capacity_ = count;
  }

  // These view the bytes of another array as values of this type.
  template <typename W>
  explicit SArray(const SArray<W>& other) {
    *this = other;
  }
  template <typename W>
  SArray& operator=(const SArray<W>& other) {
    const std::size_t bytes = other.size() * sizeof(W);
    CHECK(bytes % sizeof(V) == 0) << bytes << " bytes are no whole values of " << sizeof(V);
    memory_ = std::shared_ptr<V>(other.ptr(), reinterpret_cast<V*>(other.data()));
    size_ = bytes / sizeof(V);
    capacity_ = other.capacity() * sizeof(W) / sizeof(V);
    return *this;
  }

  // These two write to the array's present memory if the values fit there.
  void CopyFrom(const V* values, std::size_t count) {
    if (count > capacity_) return CopyFrom(values, values + count);
    if (values != data()) std::copy_n(values, count, data());
    size_ = count;
  }
  void CopyFrom(const SArray& other) { CopyFrom(other.data(), other.size()); }
  template <typename Iterator>
  void CopyFrom(const Iterator& first, const Iterator& last) {
    const SArray copy = Uninitialized(static_cast<std::size_t>(std::distance(first, last)));
    std::copy(first, last, copy.data());
    *this = copy;
  }

  void reserve(std::size_t count) {
    if (count <= capacity_) return;
    SArray larger = Uninitialized(count);
    std::copy_n(data(), size_, larger.data());
    larger.size_ = size_;
    *this = larger;
  }
  void resize(std::size_t count, V value = V()) {
    reserve(count);
    if (count > size_) std::fill(end(), data() + count, value);
    size_ = count;
  }
  void clear() { *this = SArray(); }
  void push_back(V value) {
    MakeRoomFor(1);
    data()[size_++] = value;
  }
  void pop_back() { size_ -= empty() ? 0 : 1; }
  void append(SArray more) {
    MakeRoomFor(more.size());
    std::copy(more.begin(), more.end(), end());
    size_ += more.size();
  }

  // The values from `first` up to, but without, `past`.
  SArray segment(std::size_t first, std::size_t past) const {
    CHECK(first <= past && past <= size_)
        << "the segment " << first << ':' << past << " is not within " << size_ << " values";
    SArray part;
    part.memory_ = std::shared_ptr<V>(memory_, data() + first);
    part.size_ = part.capacity_ = past - first;
    return part;
  }

  bool empty() const { return size_ == 0; }
  std::size_t size() const { return size_; }
  std::size_t capacity() const { return capacity_; }
  V* data() const { return memory_.get(); }
  std::shared_ptr<V>& ptr() { return memory_; }
  const std::shared_ptr<V>& ptr() const { return memory_; }

  V* begin() { return data(); }
  V* end() { return data() + size_; }
  const V* begin() const { return data(); }
  const V* end() const { return data() + size_; }
  V& operator[](std::size_t index) { return data()[index]; }
  const V& operator[](std::size_t index) const { return data()[index]; }
  V front() const { return At(0); }
  V back() const { return At(size_ - 1); }

 private:
  static SArray Uninitialized(std::size_t count) {
    return count == 0 ? SArray() : SArray(new V[count], count, /*deletable=*/true);
  }
  void MakeRoomFor(std::size_t more) {
    if (size_ + more > capacity_) reserve(std::max(size_ + more, 2 * size_));
  }
  V At(std::size_t index) const {
    CHECK(!empty());
    return data()[index];
  }

  std::shared_ptr<V> memory_;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

// The positions, in a sorted array, of the values from `lower` up to, but without, `upper`.
template <typename V>
Range FindRange(const SArray<V>& sorted, V lower, V upper) {
  const auto position = [&](const V& value) {
    return static_cast<std::uint64_t>(std::lower_bound(sorted.begin(), sorted.end(), value) -
                                      sorted.begin());
  };
  return lower < upper ? Range(position(lower), position(upper)) : Range();
}

// The count, and at most `shown` values from each end.
template <typename V>
std::string DebugStr(const V* values, int count, int shown = 5) {
  std::ostringstream text;
  text << '[' << count << "]: ";
  for (int i = 0; i < count; ++i) {
    if (i == shown && count - shown > shown) {
      text << "... ";
      i = count - shown;
    }
    if (i < count) text << values[i] << ' ';
  }
  return text.str();
}

template <typename V>
std::ostream& operator<<(std::ostream& out, const SArray<V>& values) {
  return out << DebugStr(values.data(), static_cast<int>(values.size()));
}

}  // namespace ps
