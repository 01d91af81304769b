#include "server/journal/lane_writer.h"

#include "core/base/limits.h"

namespace cr::server {
namespace {

constexpr std::size_t kPartBytesMax = 64 * kMiB;

}  // namespace

std::size_t LaneWriter::Append(ArcId arc, Position previous, Position position, Bytes body) {
  const std::size_t size = body.size();
  CR_CHECK(size % kAlignment == 0);
  entries_.push_back({Raw(arc), previous, position, size});
  if (size > 0 && (bodies_.empty() || !bodies_.back().Absorb(body)))
    bodies_.push_back(std::move(body));
  return sizeof(LogEntry) + size;
}

std::uint64_t LaneWriter::EndRecord() {
  if (entries_.empty()) return next_record_;
  ByteWriter directory(sizeof(std::uint64_t) + entries_.size() * sizeof(LogEntry));
  directory.Put<std::uint64_t>(entries_.size());
  directory.PutArray<LogEntry>(entries_);

  std::uint32_t part = 0;
  std::size_t part_bytes_left = kPartBytesMax;
  batch_.puts.push_back({storage::Space::kLog, LogKey(lane_, next_record_), {directory.Finish()}});
  for (Bytes& body : bodies_) {
    while (body.size() > part_bytes_left) {
      batch_.puts.back().value.push_back(body.Slice(0, part_bytes_left));
      body = body.Slice(part_bytes_left, body.size() - part_bytes_left);
      batch_.puts.push_back({storage::Space::kLog, LogKey(lane_, next_record_, ++part)});
      part_bytes_left = kPartBytesMax;
    }
    part_bytes_left -= body.size();
    batch_.puts.back().value.push_back(std::move(body));
  }
  entries_.clear();
  bodies_.clear();
  return ++next_record_;
}

void LaneWriter::EraseRecordsBefore(std::uint64_t number) {
  batch_.erases.push_back({storage::Space::kLog, LogKey(lane_, 0), LogKey(lane_, number)});
}

void LaneWriter::OnTick(Duration elapsed) {
  waited_ = writing_ > 0 ? waited_ + elapsed : Duration{};
  if (unsynced_) *unsynced_ += elapsed;
}

void LaneWriter::Flush() {
  EndRecord();
  if (batch_.empty() && actions_.empty()) return;
  if (batch_.sync) {
    unsynced_.reset();
  } else if (!batch_.empty()) {
    unsynced_ = unsynced();
  }
  ++writing_;
  disk_.Write(std::exchange(batch_, {}),
              [this, actions = std::exchange(actions_, {})](const Status& status) {
                --writing_;
                waited_ = {};
                if (failure_.ok()) failure_ = status;
                if (!failure_.ok()) return;
                for (const std::function<void()>& action : actions) action();
              });
}

}  // namespace cr::server
