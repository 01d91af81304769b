#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>

#include "learn/reading/reader.h"
#include "learn/train/model.h"
#include "learn/train/team.h"

// Two ways for the ranks of a team to share a Reader. Each rank parses its own blocks.
namespace cr::learn {

// Serves a team that is an entire group. The ranks take blocks in strict turn, with no queue, so
// under kForAll the input alone decides each rank's blocks. Every batch that a pull can wait for
// was handed out before the pull's own batch, so neither the delay bound nor a silent pipe can
// block the pull.
class SharedReader {
 public:
  SharedReader(Reader& reader, Team& team, LineReader::Wait wait)
      : reader_(reader), team_(team), wait_(wait) {}

  // Runs `accept` in the order of the input. False at the end.
  bool Next(std::uint32_t rank, std::size_t records, Block& block,
            const std::function<void()>& accept);

 private:
  Reader& reader_;
  Team& team_;
  const LineReader::Wait wait_;
  Team::Turns reading_;
  Team::Turns accepting_;
};

// Serves a pipe in a group with other processes, which must not wait for this process's input. A
// rank that would have to wait for a full batch suspends. Ranks then resume at different
// iterations, so strict turns could deadlock with the delay bound. Any free rank therefore reads
// next.
class GroupReader {
 public:
  explicit GroupReader(Reader& reader) : reader_(reader) {}

  // May leave the member suspended. False at the end.
  bool Next(Model::Member& member, std::size_t records, Block& block);

 private:
  bool Read(Model::Member& member, std::size_t records, Block& block);
  void Set(bool taken, bool starved);

  Reader& reader_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool taken_ = false;
  bool starved_ = false;        // The rank that has the reader is waiting for input.
  std::exception_ptr failure_;  // A rank that threw may have left the reader broken.
};

}  // namespace cr::learn
