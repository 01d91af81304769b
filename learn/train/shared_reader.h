#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>

#include "learn/formats/reader.h"
#include "learn/train/model.h"
#include "learn/train/team.h"

// Two ways for the ranks of a team to share a Reader. Each rank parses its own blocks.
namespace cr::learn {

// For a team that is a whole group. The ranks take blocks in strict turn, with no queue between
// them. So under kForAll what each gets is a function of the input; and all that a pull can be
// waiting for was handed out before its own batch: neither the delay bound nor a silent pipe can
// block it.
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

// For a pipe in a group that has other processes too, which must not wait for this one's input. A
// rank that would have to wait for a whole batch suspends. Ranks then resume at iterations that
// differ, so turns could deadlock with the delay bound: whoever is free reads next.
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
  std::exception_ptr failure_;  // Of the rank that had the reader, which it may have left broken.
};

}  // namespace cr::learn
