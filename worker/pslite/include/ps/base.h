#pragma once

#include <cstdint>
#include <cstdlib>
#include <limits>
#include <string>
#include <unordered_map>

#include <dmlc/logging.h>

#if defined(USE_KEY32) && USE_KEY32
#error "chainring-ps has only 64-bit keys; build without USE_KEY32"
#endif

#define LL LOG(ERROR)

#ifndef DISALLOW_COPY_AND_ASSIGN
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type.
#define DISALLOW_COPY_AND_ASSIGN(Type) \
  Type(const Type&) = delete;          \
  Type& operator=(const Type&) = delete
// NOLINTEND(bugprone-macro-parentheses)
#endif

namespace ps {

using Key = std::uint64_t;
constexpr Key kMaxKey = std::numeric_limits<Key>::max();

// The ids of the three groups of nodes. A sum of them names their union.
constexpr int kScheduler = 1;
constexpr int kServerGroup = 2;
constexpr int kWorkerGroup = 4;

// The process's environment.
class Environment {
 public:
  static Environment* Get() {
    static Environment environment;
    return &environment;
  }
  // Sets these variables. Call it before Start, and before starting any thread.
  static Environment* Init(const std::unordered_map<std::string, std::string>& variables) {
    for (const auto& variable : variables) {
      setenv(variable.first.c_str(), variable.second.c_str(), /*replace=*/1);
    }
    return Get();
  }

  // Null if it is not set.
  const char* find(const char* name) const { return std::getenv(name); }
};

template <typename Value>
Value GetEnv(const char* name, Value otherwise) {
  const char* const text = std::getenv(name);
  return text != nullptr ? Value(text) : otherwise;
}
inline int GetEnv(const char* name, int otherwise) {
  const char* const text = std::getenv(name);
  return text != nullptr ? std::atoi(text) : otherwise;
}

}  // namespace ps
