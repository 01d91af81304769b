#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "server/cold/cold_reader.h"
#include "server/state/arc_state.h"

namespace cr::server {

// Makes the pages of a copy of one arc: first what is in memory, and then the cold records. Each of
// the two is a store of its own that deltas overwrite blindly, so a row that moves during the copy
// arrives with the delta that moved it.
class CopySource {
 public:
  CopySource(ArcState& state, ColdReader& reader, std::size_t page_bytes, ColdReader::Wake wake)
      : state_(state), reader_(reader), page_bytes_(page_bytes), wake_(std::move(wake)) {}

  // Makes the next page the first one, and lets go of any read.
  void Rewind();
  // Returns whether NextPage may be called now. If not, the arc is woken once it may.
  bool Prepare();
  bool next_is_read() const { return read_ != nullptr && read_->ready(); }
  // Returns nothing once the copy is complete. A page may be empty.
  std::optional<Bytes> NextPage();

 private:
  ArcState& state_;
  ColdReader& reader_;
  const std::size_t page_bytes_;
  const ColdReader::Wake wake_;

  ArcState::Pass pass_;
  bool memory_done_ = false;
  std::vector<TableId> cold_tables_;  // Those that are left, taken from the back.
  Key next_ = 0;
  std::shared_ptr<ColdRange> read_;
};

}  // namespace cr::server
