#pragma once

#include <absl/functional/function_ref.h>

#include <algorithm>
#include <memory>
#include <optional>

#include "server/reads/row_fetcher.h"
#include "server/state/row_moves.h"

namespace cr::server {

// A pass over a shard's cold records, in the background, for those that were written long ago.
class AgeSearch {
 public:
  // The record may be one that a row in memory has left behind.
  using Visit = absl::FunctionRef<void(Key, Duration last_write, const ColdRecord&)>;

  bool running() const { return next_.has_value(); }
  void Start() { next_ = 0; }

  // Visits the next records from before `cutoff`, if the disk has given them, and asks for more.
  // The cutoff must not rise during a pass.
  void Step(const Shard& shard, Duration cutoff, std::size_t page_bytes, RowFetcher& fetcher,
            Visit visit) {
    const std::size_t width = ColdTableOf(shard).width;
    const Duration stamped_from = shard.summary.stamped_from;
    if (read_ != nullptr) {
      if (!read_->ready()) return;
      const std::shared_ptr<ColdRange> read = std::exchange(read_, nullptr);
      const ColdRange::Page page = read->Records();
      for (const auto& [key, floats] : page.records) {
        const Duration time = LastWriteOf({floats, width}, stamped_from);
        if (time < cutoff) visit(key, time, {floats, width});
      }
      next_ = page.through == kKeyMax ? std::nullopt : std::optional(page.through + 1);
    }
    if (!next_) return;
    read_ = fetcher.ReadRange(shard, {*next_, kKeyMax}, page_bytes / (width * sizeof(float)) + 1,
                              [cutoff, stamped_from](const ColdRecord& record) {
                                return LastWriteOf(record, stamped_from) < cutoff;
                              });
  }

  // Lets go of the page that was asked for, which the next step asks for again.
  void Pause() { read_.reset(); }

 private:
  std::optional<Key> next_;
  std::shared_ptr<ColdRange> read_;
};

}  // namespace cr::server
