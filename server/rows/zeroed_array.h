#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>

namespace cr::server {

// A growing array of integers or pointers that start as zero. The parts of a large one that are
// never written take no memory, so one high row number from a peer costs only addresses.
template <typename T>
class ZeroedArray {
 public:
  T& operator[](std::size_t i) { return items_.get()[i]; }
  const T& operator[](std::size_t i) const { return items_.get()[i]; }
  T* data() const { return items_.get(); }
  std::size_t size() const { return size_; }
  std::size_t MemoryBytes() const { return size_ * sizeof(T); }

  // Makes the size at least `size`.
  void Cover(std::size_t size) {
    if (size > size_) Grow(size + size / 8);
  }

 private:
  struct Free {
    void operator()(T* items) const { std::free(items); }
  };

  [[gnu::noinline]] void Grow(std::size_t size) {
    auto* const larger = static_cast<T*>(std::calloc(size, sizeof(T)));
    if (larger == nullptr) throw std::bad_alloc();
    for (std::size_t i = 0; i < size_; ++i) {
      if ((*this)[i] != T{}) larger[i] = (*this)[i];
    }
    items_.reset(larger);
    size_ = size;
  }

  std::unique_ptr<T, Free> items_;
  std::size_t size_ = 0;
};

}  // namespace cr::server
