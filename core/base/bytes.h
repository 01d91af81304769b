#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include "core/base/check.h"

namespace cr {

// Every array in a payload starts at a multiple of this, so that it is used where it lies.
inline constexpr std::size_t kAlignment = 8;
constexpr std::size_t Padded(std::size_t size) {
  return (size + kAlignment - 1) & ~(kAlignment - 1);
}

// A shared, immutable run of bytes. Copies and slices are cheap, keep the memory alive, and may
// go to other threads.
class Bytes {
 public:
  Bytes() = default;
  Bytes(std::shared_ptr<const void> owner, const std::byte* data, std::size_t size)
      : owner_(std::move(owner)), data_(data), size_(size) {}

  static Bytes Copy(std::span<const std::byte> bytes);
  static Bytes Copy(std::string_view text) { return Copy(std::as_bytes(std::span(text))); }
  // Concatenates the parts. A single part is shared, not copied.
  static Bytes Join(std::span<const Bytes> parts);

  const std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::span<const std::byte> span() const { return {data_, size_}; }
  // Views the bytes as an array of T. They must be aligned for T.
  template <typename T>
  std::span<const T> As() const {
    return {reinterpret_cast<const T*>(data_), size_ / sizeof(T)};
  }
  std::string_view text() const { return {reinterpret_cast<const char*>(data_), size_}; }

  Bytes Slice(std::size_t offset, std::size_t size) const {
    CR_CHECK(offset <= size_ && size <= size_ - offset);
    return {owner_, data_ + offset, size};
  }

  // Extends this run over `next` if `next` follows it in the same memory. Returns whether it did.
  bool Absorb(const Bytes& next) {
    if (owner_ != next.owner_ || data_ + size_ != next.data_) return false;
    size_ += next.size_;
    return true;
  }

 private:
  std::shared_ptr<const void> owner_;
  const std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

// Writable, uninitialised memory, at least kAlignment-aligned. Large buffers come from a bounded
// pool, because fresh pages from the kernel cost more than filling them does.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::size_t size);
  Buffer(std::shared_ptr<std::byte> memory, std::size_t size)
      : memory_(std::move(memory)), size_(size) {}

  std::byte* data() const { return memory_.get(); }
  std::size_t size() const { return size_; }

  // The owner must not write to this part again.
  Bytes Share(std::size_t offset, std::size_t size) const {
    CR_CHECK(offset <= size_ && size <= size_ - offset);
    return {memory_, memory_.get() + offset, size};
  }
  // The part from `offset` on, which nobody else may be writing.
  Buffer From(std::size_t offset) const {
    CR_CHECK(offset <= size_);
    return {{memory_, memory_.get() + offset}, size_ - offset};
  }
  Bytes Share() const { return Share(0, size_); }
  // Whether no Bytes refers to this memory any more, so that it may be written again.
  bool Unshared() const;

 private:
  std::shared_ptr<std::byte> memory_;
  std::size_t size_ = 0;
};

// Builds a payload out of plain structs and arrays, each padded with zeros to kAlignment.
class ByteWriter {
 public:
  explicit ByteWriter(std::size_t expected_size = 0) : buffer_(expected_size) {}
  // Writes into `buffer` for as long as that has room.
  explicit ByteWriter(Buffer buffer) : buffer_(std::move(buffer)) {}

  // Appends `count` uninitialised items. The span is valid until the next write.
  template <typename T>
  std::span<T> Extend(std::size_t count) {
    static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= kAlignment);
    const std::size_t size = Padded(count * sizeof(T));
    if (size == 0) return {};
    if (size > buffer_.size() - size_) Grow(size);
    std::byte* start = buffer_.data() + size_;
    std::memset(start + size - kAlignment, 0, kAlignment);
    size_ += size;
    return {reinterpret_cast<T*>(start), count};
  }
  template <typename T>
  void PutArray(std::span<const T> items) {
    if (items.empty()) return;
    std::memcpy(Extend<T>(items.size()).data(), items.data(), items.size_bytes());
  }
  template <typename T>
  void Put(const T& item) {
    static_assert(std::has_unique_object_representations_v<T>, "padding would leak memory");
    PutArray(std::span<const T>(&item, 1));
  }
  // Replaces what was put when size() was `offset`.
  template <typename T>
  void Patch(std::size_t offset, const T& item) {
    CR_CHECK(offset + sizeof(T) <= size_);
    std::memcpy(buffer_.data() + offset, &item, sizeof(T));
  }

  std::size_t size() const { return size_; }
  // Leaves the writer empty.
  Bytes Finish() { return std::exchange(buffer_, {}).Share(0, std::exchange(size_, 0)); }

 private:
  void Grow(std::size_t more);

  Buffer buffer_;
  std::size_t size_ = 0;
};

// Reads what a ByteWriter wrote, trusting none of it. A read past the end gives zeros or an empty
// array and clears ok() for good, so check ok() before acting on what was read.
class ByteReader {
 public:
  explicit ByteReader(std::span<const std::byte> bytes)
      : bytes_(bytes), ok_(reinterpret_cast<std::uintptr_t>(bytes.data()) % kAlignment == 0) {}

  // `rows` times `width` items.
  template <typename T>
  std::span<const T> GetArray(std::uint64_t rows, std::uint64_t width = 1) {
    static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= kAlignment);
    std::uint64_t count = 0;
    if (!ok_ || __builtin_mul_overflow(rows, width, &count) || count > left() / sizeof(T) ||
        Padded(count * sizeof(T)) > left()) {
      ok_ = false;
      return {};
    }
    const auto* start = reinterpret_cast<const T*>(bytes_.data() + offset_);
    offset_ += Padded(count * sizeof(T));
    return {start, count};
  }
  template <typename T>
  T Get() {
    const std::span<const T> one = GetArray<T>(1);
    return one.empty() ? T{} : one[0];
  }

  bool ok() const { return ok_; }
  bool done() const { return ok_ && left() == 0; }
  std::size_t offset() const { return offset_; }
  std::size_t left() const { return bytes_.size() - offset_; }

 private:
  std::span<const std::byte> bytes_;
  std::size_t offset_ = 0;
  bool ok_;
};

}  // namespace cr
