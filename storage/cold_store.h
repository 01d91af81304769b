#pragma once

#include <absl/functional/function_ref.h>

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "core/base/status.h"

namespace cr::storage {

// An ordered store of very many small values, which is read at random and written in large sorted
// batches. It is thread-safe, but calls of Write and Erase must not overlap. Every method
// blocks unless it says otherwise, so a lane calls them through Disk::RunInBackground.
class ColdStore {
 public:
  struct Range {
    std::string begin;
    std::string end;  // Excluded.
  };

  // Takes keys in strictly ascending order.
  class Batch {
   public:
    virtual ~Batch() = default;
    // An empty value erases the key.
    virtual void Put(std::string_view key, std::string_view value) = 0;
  };

  // Shows the store as it was when the cursor was made. It must not outlive the store.
  class Cursor {
   public:
    virtual ~Cursor() = default;
    // Moves to the first key, and later to the next. Returns false at the end, or after an error.
    virtual bool Next() = 0;
    virtual std::string_view key() const = 0;
    virtual std::string_view value() const = 0;
    virtual Status status() const = 0;
  };

  virtual ~ColdStore() = default;

  // Stores all that `fill` puts, or none of it. On return the batch survives a loss of power.
  virtual Status Write(absl::FunctionRef<void(Batch&)> fill) = 0;
  virtual Status Erase(std::span<const Range> ranges) = 0;

  // Calls `found(index of the key, its value)` in order, for the keys that are stored.
  using Found = absl::FunctionRef<void(std::size_t, std::string_view)>;
  virtual Status Get(std::span<const std::string_view> keys, Found found) = 0;
  // Does not block.
  virtual std::unique_ptr<Cursor> Read(Range range) = 0;

  // The memory that the store's cache takes now. Does not block.
  virtual std::size_t CacheBytes() const = 0;
};

}  // namespace cr::storage
