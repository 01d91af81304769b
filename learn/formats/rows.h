#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace cr::learn {

// Examples as sparse rows. A key may occur more than once in a row, and its values then add up.
struct Rows {
  struct Row {
    std::uint32_t begin, end;  // Its part of `keys` and `values`.
    float weight;
    bool positive;
    float target;  // What to predict. For a class, it is 0 or 1.

    bool operator==(const Row&) const = default;
  };
  std::vector<Row> rows;
  std::vector<std::uint64_t> keys;
  std::vector<float> values;

  std::size_t size() const { return rows.size(); }
  void Clear() {
    rows.clear();
    keys.clear();
    values.clear();
  }

  void Add(std::uint64_t key, float value) {
    keys.push_back(key);
    values.push_back(value);
  }
  // Makes a row of the features added since the last one; or forgets them.
  void EndRow(bool positive, float weight = 1) {
    rows.push_back({Ended(), static_cast<std::uint32_t>(keys.size()), weight, positive,
                    static_cast<float>(positive)});
  }
  void EndQuantityRow(float target, float weight = 1) {
    rows.push_back({Ended(), static_cast<std::uint32_t>(keys.size()), weight, false, target});
  }
  void DropRow() {
    keys.resize(Ended());
    values.resize(Ended());
  }

  bool operator==(const Rows&) const = default;

  // Returns where the features of the row that is not yet ended begin.
  std::uint32_t Ended() const { return rows.empty() ? 0 : rows.back().end; }
};

}  // namespace cr::learn
