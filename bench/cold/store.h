#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

// Where the load on a table larger than memory goes.
namespace cr::bench::cold {

using Key = std::uint64_t;

// Rows of floats, which start at zero. A call may return before its work is done, and keeps no
// reference to its keys, which are distinct. Failures are thrown.
class Store {
 public:
  virtual ~Store() = default;

  virtual void Set(std::span<const Key> keys, std::span<const float> rows) = 0;
  // Reads the rows, and then subtracts the gradients from them. Those must outlive the store.
  virtual void Step(std::span<const Key> keys, std::span<const float> gradients) = 0;
  // Waits for all earlier calls.
  virtual void Flush() = 0;
  // Waits for background work in this process, which would slow whatever is timed next.
  virtual void Settle() {}
  virtual std::vector<float> Read(std::span<const Key> keys) = 0;
};

// The table "cold" of a cluster, with SGD at a rate of 1.
std::unique_ptr<Store> OpenCluster(const std::string& manager, std::uint32_t dim,
                                   const std::string& dtype);
// A plain loop of MultiGet and WriteBatch, whose cache and write buffers fit in `memory_bytes`.
std::unique_ptr<Store> OpenRocksLoop(const std::string& folder, std::uint32_t dim,
                                     std::uint64_t memory_bytes);

}  // namespace cr::bench::cold
