#pragma once

#include <functional>
#include <string>

namespace cr::server {

// Returns a thread-safe test of whether the file system of `dir` has too little left for more
// pushes. What is left then goes to the checkpoints and compactions that free space.
std::function<bool()> MakeDiskGauge(std::string dir);

}  // namespace cr::server
