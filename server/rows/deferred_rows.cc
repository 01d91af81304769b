#include <algorithm>
#include <utility>
#include <vector>

#include "core/base/limits.h"
#include "server/rows/stores.h"

namespace cr::server {
namespace {

// The images that wait take at most this, and at most this share of the rows' own memory.
constexpr std::size_t kWaitingBytesMax = 512 * kKiB;
constexpr std::size_t kRowBytesPerWaitingByte = 8;

// Nobody reads a follower's rows until something happens, and a delta touches only a few of them,
// each on a page of its own. So deltas wait, and are applied many at a time, while that one arc's
// pages are in the processor's caches. Whatever looks at the rows first applies all that wait.
class DeferredRows final : public Rows {
 public:
  explicit DeferredRows(std::unique_ptr<Rows> rows) : rows_(std::move(rows)) {}

  void Apply(std::span<const std::byte> image) override {
    if (sizes_.empty()) {
      room_ =
          std::min<std::size_t>(rows_->MemoryBytes() / kRowBytesPerWaitingByte, kWaitingBytesMax);
    }
    if (image.size() > room_ - waiting_.size()) return Current().Apply(image);
    waiting_.PutArray(image);
    sizes_.push_back(image.size());
  }

  bool Valid(std::span<const std::byte> image) const override { return rows_->Valid(image); }
  std::uint64_t ImageBytes() const override { return rows_->ImageBytes(); }
  std::uint64_t MemoryBytes() const override {
    return sizeof(*this) + rows_->MemoryBytes() + waiting_.size();
  }

  void Reconfigure(const UpdaterSpec& updater) override { rows_->Reconfigure(updater); }
  void Pull(Keys keys, float* out, RowHints) const override { Current().Pull(keys, out); }
  std::vector<Key> Update(Keys keys, const float* values, RowHints) override {
    return Current().Update(keys, values);
  }
  void Set(Keys keys, const float* weights) override { Current().Set(keys, weights); }
  void Erase(Keys keys) override { Current().Erase(keys); }
  std::size_t width() const override { return rows_->width(); }
  void Get(Keys keys, bool* stored, float* rows) const override {
    Current().Get(keys, stored, rows);
  }
  void Put(Keys keys, const float* rows) override { Current().Put(keys, rows); }
  Growth GrowthOf(Keys keys) const override { return Current().GrowthOf(keys); }
  std::size_t Scan(KeyRange range, std::size_t rows_max, ByteWriter& out) const override {
    return Current().Scan(range, rows_max, out);
  }
  void Track(Tracker tracker, bool on) override { Current().Track(tracker, on); }
  bool HasChanges(Tracker tracker) const override { return Current().HasChanges(tracker); }
  void TakeChanges(Tracker tracker, ByteWriter& out) override {
    Current().TakeChanges(tracker, out);
  }
  bool NextPage(Cursor& cursor, std::size_t bytes_max, ByteWriter& out) const override {
    return Current().NextPage(cursor, bytes_max, out);
  }
  std::uint64_t Digest() const override { return Current().Digest(); }
  std::uint64_t RowCount() const override { return Current().RowCount(); }

 private:
  Rows& Current() const {
    if (sizes_.empty()) return *rows_;
    const Bytes images = waiting_.Finish();
    std::size_t offset = 0;
    for (const std::size_t size : sizes_) {
      rows_->Apply(images.span().subspan(std::exchange(offset, offset + size), size));
    }
    sizes_.clear();
    return *rows_;
  }

  const std::unique_ptr<Rows> rows_;
  std::size_t room_ = 0;
  mutable ByteWriter waiting_;
  mutable std::vector<std::size_t> sizes_;
};

}  // namespace

std::unique_ptr<Rows> DeferApplying(std::unique_ptr<Rows> rows) {
  return std::make_unique<DeferredRows>(std::move(rows));
}

}  // namespace cr::server
