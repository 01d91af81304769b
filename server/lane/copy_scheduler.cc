#include "server/lane/copy_scheduler.h"

#include <algorithm>

namespace cr::server {

void CopyScheduler::Track(Arc& arc) {
  if (arc.replica().feeding() && std::ranges::find(copying_, &arc) == copying_.end()) {
    copying_.push_back(&arc);
  }
}

void CopyScheduler::OnTick(Duration elapsed, double bytes_per_second) {
  // The bucket holds a tenth of a second's worth, which bounds the burst after an idle time.
  const double earned = bytes_per_second * std::chrono::duration<double>(elapsed).count();
  allowance_bytes_ = std::min(allowance_bytes_ + earned, bytes_per_second / 10);
}

std::uint64_t CopyScheduler::SendPages() {
  std::erase_if(copying_, [](const Arc* arc) { return !arc->replica().feeding(); });
  std::uint64_t sent_bytes = 0;
  for (Arc* arc : copying_) {
    while ((allowance_bytes_ > 0 || arc->next_page_is_read()) && arc->replica().CanFeed() &&
           arc->PrepareNextPage()) {
      const std::size_t bytes = arc->Touch().Feed();
      allowance_bytes_ -= static_cast<double>(bytes);
      sent_bytes += bytes;
    }
  }
  return sent_bytes;
}

}  // namespace cr::server
