#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace cr::server {

// A thread-safe test of whether a file system has too little left for more pushes, if the work that
// frees space must first write `needed` bytes.
using DiskGauge = std::function<bool(std::uint64_t needed, bool was_full)>;

DiskGauge MakeDiskGauge(std::string dir);

}  // namespace cr::server
