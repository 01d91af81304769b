#include "transport/verbs/loans.h"

#include <cstring>
#include <memory>

#include "transport/stream/verbs_counts.h"

namespace cr::transport {

std::vector<Extent> Loans::Lend(SendQueue::Reader& reader, const Region& region,
                                std::uint64_t number) {
  struct Piece {
    Bytes bytes;
    bool in_place;
  };
  std::vector<Piece> pieces;
  std::size_t in_place_count = 0;
  std::size_t staged_size = 0;
  SendQueue::Reader ahead = reader;
  for (std::size_t left = reader.bulk_size(); left > 0;) {
    Bytes bytes = ahead.Next(left);
    left -= bytes.size();
    // Only half of the extents may be lent in place: each may have a run of copied pieces before
    // it, and the last may have one after it too.
    const bool in_place = bytes.size() >= kLentBytesMin && region.arena->Holds(bytes.span()) &&
                          in_place_count < kExtentsMax / 2;
    in_place_count += in_place ? 1 : 0;
    staged_size += in_place ? 0 : bytes.size();
    pieces.push_back({std::move(bytes), in_place});
  }
  const std::shared_ptr<std::byte> stage =
      staged_size > 0 ? region.arena->Take(staged_size) : nullptr;
  if (staged_size > 0 && stage == nullptr) return {};
  reader = ahead;
  Count(VerbsCount::kCopiedBytes, staged_size);

  std::vector<Bytes>& runs = loans_.emplace_back(Loan{number}).runs;
  std::byte* staged = stage.get();
  for (auto& [bytes, in_place] : pieces) {
    if (!in_place) {
      std::memcpy(staged, bytes.data(), bytes.size());
      bytes = Bytes(stage, staged, bytes.size());
      staged += bytes.size();
    }
    if (runs.empty() || !runs.back().Absorb(bytes)) runs.push_back(std::move(bytes));
  }
  std::vector<Extent> extents;
  extents.reserve(runs.size());
  for (const Bytes& run : runs) {
    extents.push_back(
        {region.AddressOf(run.data()), static_cast<std::uint32_t>(run.size()), region.remote_key});
  }
  return extents;
}

void Loans::OnReturned(std::uint64_t number) {
  while (!loans_.empty() && loans_.front().number < number) loans_.pop_front();
}

}  // namespace cr::transport
