#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>
#include <memory>
#include <span>

#include "core/map/table_spec.h"

namespace cr::server {

inline constexpr std::size_t kFieldsMax = 4;

// A part of each row: the weights, or one kind of updater state.
struct Field {
  std::size_t width = 0;   // In floats.
  float initial = 0;       // For state.
  std::size_t offset = 0;  // The widths of the fields before it. Set by Updater.
};

// Some rows, field by field: each array holds one field of every row, back to back. That lets
// vectors run across rows, however narrow they are.
struct Batch {
  std::size_t rows = 0;
  std::array<float*, kFieldsMax> fields{};
};

// Turns pushed values into changes of rows. A subclass supplies the arithmetic and this class the
// promise that rows stay finite. Immutable, and so thread-safe.
class Updater {
 public:
  // `spec` is normalized. With the `dtype` float32, `sum` also refuses a row that would lose a
  // count.
  static std::unique_ptr<Updater> Create(const UpdaterSpec& spec, std::size_t dim,
                                         Precision dtype = Precision::kFp32);
  // The same, but a built-in updater is made once for all shards that have equal settings, which
  // keeps it in the processor's cache.
  static std::shared_ptr<const Updater> Shared(const UpdaterSpec& spec, std::size_t dim,
                                               Precision dtype = Precision::kFp32);
  virtual ~Updater() = default;

  // The weights come first. The order and meaning of fields are a stored format.
  std::span<const Field> fields() const { return {fields_.data(), field_count_}; }
  std::size_t dim() const { return fields_[0].width; }
  // All the floats of a row.
  std::size_t width() const { return width_; }

  // `rows` rows from `first`, in memory that holds `capacity` rows field by field.
  Batch View(float* memory, std::size_t capacity, std::size_t first, std::size_t rows) const {
    Batch batch{.rows = rows};
    for (std::size_t f = 0; f < field_count_; ++f) {
      batch.fields[f] = memory + fields_[f].offset * capacity + fields_[f].width * first;
    }
    return batch;
  }

  // Gives rows their initial state, and leaves their weights alone.
  void Start(const Batch& batch) const;

  // Updates in place from `dim` values a row. A row that would not stay finite is left as it was.
  // Returns how many were, and sets their flags in `refused`; other flags are not written.
  std::size_t Update(const Batch& batch, const float* values, bool* refused) const;
  // The same for one row that has its fields in order. Returns false if it was left as it was.
  virtual bool UpdateRow(float* row, const float* values) const;

 protected:
  Updater(std::size_t dim, std::initializer_list<Field> state);

  // Updates every row in place. May return true only if all that it wrote is finite.
  virtual bool Step(const Batch& batch, const float* values) const = 0;
  // Copies the rows to `before`, and does as Step does.
  virtual bool SaveAndStep(const Batch& batch, const float* values, const Batch& before) const;

 private:
  // Puts back, from `before`, the rows that are not finite.
  std::size_t Restore(const Batch& batch, const Batch& before, bool* refused) const;

  std::array<Field, kFieldsMax> fields_;
  std::size_t field_count_ = 1;
  std::size_t width_;
};

}  // namespace cr::server
