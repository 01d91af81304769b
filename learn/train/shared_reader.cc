#include "learn/train/shared_reader.h"

#include <chrono>
#include <limits>

namespace cr::learn {
namespace {

constexpr std::chrono::milliseconds kWaitBeforeSuspending{2};
// Suspending and resuming each change the cluster map, so rows are gathered for several batches.
constexpr std::chrono::milliseconds kGatherTime{250};

}  // namespace

bool SharedReader::Next(std::uint32_t rank, std::size_t records, Block& block,
                        const std::function<void()>& accept) {
  bool read = false;
  team_.InTurn(reading_, rank, [&] { read = reader_.Next(records, wait_, block); });
  if (!read) return false;
  block.Parse();
  team_.InTurn(accepting_, rank, accept);
  return true;
}

bool GroupReader::Next(Model::Member& member, std::size_t records, Block& block) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return !taken_ || starved_; });
  if (taken_) {
    lock.unlock();
    member.Suspend();
    lock.lock();
    changed_.wait(lock, [this] { return !taken_; });
  }
  if (failure_) std::rethrow_exception(failure_);
  taken_ = true;
  lock.unlock();
  bool read = false;
  try {
    read = Read(member, records, block);
  } catch (...) {
    failure_ = std::current_exception();
    Set(false, false);
    throw;
  }
  Set(false, false);
  if (read) block.Parse();
  return read;
}

bool GroupReader::Read(Model::Member& member, std::size_t records, Block& block) {
  const auto starve = [&] {
    Set(true, true);
    member.Suspend();
  };
  if (!reader_.Await(records, kWaitBeforeSuspending)) {
    starve();
    reader_.Await(std::numeric_limits<std::size_t>::max(), kGatherTime);
  } else if (!reader_.HasRecord()) {
    starve();  // The lines are blank, or within an open quotation, or another input is next.
  }
  return reader_.Next(records, LineReader::Wait::kForOne, block);
}

void GroupReader::Set(bool taken, bool starved) {
  const std::lock_guard lock(mutex_);
  taken_ = taken;
  starved_ = starved;
  changed_.notify_all();
}

}  // namespace cr::learn
