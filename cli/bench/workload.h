#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <chainring/options.h>

// The benchmark's workloads, as plain arrays that any store can be given. All are seeded, and all
// values are small whole numbers, so what a table must hold afterwards is known exactly.
namespace cr::bench {

using chainring::Key;

enum class Kind { kSparse, kEmbed, kDense, kLatency, kSketch, kTables, kServe };

// Throws InvalidArgument, which lists the names, for any other.
Kind ParseKind(std::string_view name);
std::string_view KindName(Kind kind);

inline constexpr std::uint32_t kKeysMax = 2'000'000'000;
// Of SGD, which all tables but the sketch use. A power of two.
inline constexpr float kLearningRate = 0.5;

enum class KeyOrder { kAny, kAscending };

// What one request is about. It owns nothing. With several tables, each has an equal share of the
// keys and of the values, table after table.
struct Batch {
  std::span<const Key> keys;      // Empty for all of a dense table, which needs no list.
  std::span<const float> values;  // To push; a pull gets as many back.
  bool constant = false;          // Whether the values stay as they are while the Workload lives.
};

// A piece of the table, for filling it and for reading it back.
struct Part {
  std::vector<std::uint32_t> rows;  // For each key, its number in the table.
  std::vector<Key> keys;
  std::vector<float> values;

  Batch batch() const { return {keys, values}; }
};

class Workload {
 public:
  // Makes every batch. `keys`, from 1 to kKeysMax, is the size of each table, or for the sketch
  // that of the stream's vocabulary. Throws InvalidArgument if all tables have over kKeysMax
  // together.
  Workload(Kind kind, std::optional<std::uint32_t> keys, KeyOrder order);

  Kind kind() const { return kind_; }
  std::uint32_t keys() const { return keys_; }
  std::uint32_t tables() const { return tables_; }
  // Of all tables together. No key is in two tables, so one table can stand in for them all.
  std::uint32_t rows() const { return rows_; }
  std::uint32_t dim() const { return dim_; }
  bool dense() const { return kind_ == Kind::kDense || kind_ == Kind::kSketch; }

  // The requests of a step, each of which starts once the one before it is done.
  enum class Request { kPull, kPush };
  std::span<const Request> requests() const;
  Batch BatchOf(std::uint64_t step) const;
  // A key counts once a step, and so does an insert into the sketch.
  std::uint64_t keys_per_step() const { return keys_per_step_; }
  // Of values, in both directions.
  std::uint64_t bytes_per_step() const { return requests().size() * floats_ * sizeof(float); }

  // Pushing every part once fills the table.
  std::size_t parts() const;
  void MakePart(std::size_t number, Part& part) const;

  // The table, row after row, once it is filled and the first `steps` steps are done.
  std::vector<float> Expected(std::uint64_t steps) const;

 private:
  Key KeyOf(std::uint32_t row) const;
  float FillValue(std::uint64_t place) const;
  std::uint32_t TableRows() const { return rows_ / tables_; }
  void Order(std::span<std::uint32_t> rows) const;
  void DrawDistinct(std::size_t batches, std::uint32_t size);
  void DrawInserts();
  void DrawValues();
  std::span<const float> ValuesOf(std::size_t batch, bool negated) const;

  Kind kind_;
  KeyOrder order_;
  std::uint32_t keys_;
  std::uint32_t rows_;
  std::uint32_t tables_ = 1;
  std::uint32_t dim_ = 1;
  std::uint64_t keys_per_step_ = 0;

  std::size_t batches_ = 1;
  std::size_t listed_ = 0;  // Keys in a batch's list.
  std::size_t floats_ = 0;  // Values in a batch.
  std::vector<std::uint32_t> batch_rows_;
  std::vector<Key> batch_keys_;
  // Batches take overlapping windows of these, which so stay in cache as a fresh gradient would.
  std::vector<float> values_, negated_values_;
  // After this many passes over the batches the values change sign, before a sum can be rounded.
  std::uint64_t passes_per_sign_ = 1;
};

}  // namespace cr::bench
