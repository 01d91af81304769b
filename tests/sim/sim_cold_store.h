#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "storage/cold_store.h"

namespace cr::sim {

// Every write is atomic and durable, as a real one is. SimDisk decides when the writes happen.
class SimColdStore final : public storage::ColdStore {
 public:
  Status Write(absl::FunctionRef<void(Batch&)> fill) override {
    if (full) return Fail(Code::kResourceExhausted, "the disk is full");
    Writer writer(values);
    fill(writer);
    return Ok();
  }

  Status Erase(std::span<const Range> ranges) override {
    for (const auto& [begin, end] : ranges) {
      values.erase(values.lower_bound(begin), values.lower_bound(end));
    }
    return Ok();
  }

  Status Get(std::span<const std::string_view> keys, Found found) override {
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (const auto at = values.find(keys[i]); at != values.end()) found(i, at->second);
    }
    return Ok();
  }

  std::unique_ptr<Cursor> Read(Range range) override {
    auto copy = std::make_unique<Copy>();
    for (auto at = values.lower_bound(range.begin); at != values.end() && at->first < range.end;
         ++at) {
      copy->entries.emplace_back(*at);
    }
    return copy;
  }

  std::size_t CacheBytes() const override { return 0; }

  using Values = std::map<std::string, std::string, std::less<>>;
  Values values;
  bool full = false;

 private:
  class Writer final : public Batch {
   public:
    explicit Writer(Values& values) : values_(values) {}
    void Put(std::string_view key, std::string_view value) override {
      CR_CHECK(key > last_);
      last_ = key;
      values_[last_] = value;
      if (value.empty()) values_.erase(last_);
    }

   private:
    Values& values_;
    std::string last_;
  };

  struct Copy final : Cursor {
    bool Next() override { return ++seen <= entries.size(); }
    std::string_view key() const override { return entries[seen - 1].first; }
    std::string_view value() const override { return entries[seen - 1].second; }
    Status status() const override { return Ok(); }

    std::vector<std::pair<std::string, std::string>> entries;
    std::size_t seen = 0;
  };
};

}  // namespace cr::sim
