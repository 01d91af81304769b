#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "learn/reading/classes.h"
#include "learn/reading/reader.h"
#include "learn/reading/row_checker.h"

namespace cr::learn::testing {

// Gives its bytes at most `step` at a time.
class MemorySource final : public Source {
 public:
  MemorySource(std::string bytes, std::size_t step) : bytes_(std::move(bytes)), step_(step) {}

  std::size_t Read(std::span<char> out) override {
    const std::size_t size = bytes_.copy(out.data(), std::min(out.size(), step_), at_);
    at_ += size;
    return size;
  }

 private:
  std::string bytes_;
  std::size_t step_;
  std::size_t at_ = 0;
};

inline Input MemoryInput(const std::string& bytes, std::size_t step = SIZE_MAX) {
  return {.name = "data", .bytes = bytes.size(), .open = [bytes, step](const StopCheck&) {
            return std::make_unique<MemorySource>(bytes, step);
          }};
}

struct Data {
  Rows rows;
  Schema schema;
  std::uint64_t skipped = 0;
  std::vector<std::string> notices;
};

// Reads on one thread, and judges the rows as training (or, without labels, prediction) does.
inline Data ReadAll(const std::vector<Input>& inputs, ReadOptions options = {},
                    std::size_t block_records = 1000) {
  Data data;
  options.notice = [&](const std::string& line) { data.notices.push_back(line); };
  RowChecker checker(options.labels, options.input.skip_bad_rows.value_or(false), options.notice);
  Reader reader(inputs, options);
  FindClasses(reader, inputs, options);
  Block block;
  while (reader.Next(block_records, LineReader::Wait::kForAll, block)) {
    block.Parse();
    checker.Add(block);
    for (const Rows::Row& row : block.rows.rows) {
      for (std::uint32_t i = row.begin; i < row.end; ++i) {
        data.rows.Add(block.rows.keys[i], block.rows.values[i]);
      }
      data.rows.EndRow(row.positive, row.weight);
      data.rows.rows.back().target = row.target;
    }
  }
  checker.RequireRows(NameOf(inputs));
  data.schema = *reader.schema();
  data.skipped = checker.skipped();
  return data;
}

}  // namespace cr::learn::testing
