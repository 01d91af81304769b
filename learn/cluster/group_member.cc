#include "learn/cluster/group_member.h"
#include "learn/text/source.h"

#include <algorithm>
#include <deque>
#include <utility>

#include <chainring/job.h>
#include <fmt/core.h>

namespace cr::learn {
namespace {

using chainring::OptionalTimeout;

// A wait that may go on for ever looks this often at whether the run has been stopped.
constexpr chainring::Seconds kPatientWait{5};

class GroupMember final : public Model::Member, public Schedule {
 public:
  GroupMember(chainring::Client& client, chainring::Table table, MemberOptions options)
      : client_(client), table_(std::move(table)), options_(std::move(options)) {
    Join();
  }

  void Pull(std::span<const std::uint64_t> keys, std::span<float> weights) override {
    Call([&](OptionalTimeout timeout) { Active().Pull(table_, keys, weights, timeout); });
  }

  void PullWhile(std::span<const std::uint64_t> keys, std::span<float> weights,
                 const std::function<void()>& meanwhile) override {
    bool first = true;
    Call([&](OptionalTimeout timeout) {
      if (!first) return Active().Pull(table_, keys, weights, timeout);
      const chainring::PendingRows pull = Active().PullAsync(table_, keys);
      first = false;
      meanwhile();
      std::ranges::copy(pull.Wait(timeout), weights.begin());
    });
  }

  void Push(const Update& update) override {
    std::vector<chainring::TableValues> parts;
    parts.reserve(update.repeats.size() + 1);
    if (!update.repeats.empty()) zeros_.resize(std::max(zeros_.size(), update.gradient.size()));
    for (const std::vector<std::uint64_t>& keys : update.repeats) {
      parts.push_back({table_, keys, std::span(zeros_).first(keys.size() * table_.Dim())});
    }
    parts.push_back({table_, update.keys, update.gradient});
    Call([&](OptionalTimeout) {
      // A refusal must end the run now, and not at the end of a stream that has none.
      for (; !pushes_.empty() && pushes_.front().Done(); pushes_.pop_front())
        pushes_.front().Wait();
      pushes_.push_back(update.in_chunk
                            ? job_->Push(update.in_chunk->from, update.in_chunk->to, parts)
                        : parts.size() > 1 ? Active().PushMany(parts)
                                           : Active().Push(table_, update.keys, update.gradient));
    });
    Call([&](OptionalTimeout) { Active().NextIteration(); });
  }

  void Finish() override {
    has_chunk_ = false;
    finishing_ = true;
    Call([&](OptionalTimeout timeout) {
      worker_->Finish(timeout);
      for (const chainring::Pending& push : pushes_) push.Wait();
    });
  }

  void Suspend() override {
    if (!suspended_) Call([&](OptionalTimeout timeout) { worker_->Suspend(timeout); });
    suspended_ = true;
  }
  void Resume() override {
    if (suspended_) Call([&](OptionalTimeout) { Active(); });
  }
  Schedule* schedule() override { return job_ ? this : nullptr; }

  void Offer(std::span<const Input> inputs) override {
    Call([&](OptionalTimeout timeout) { job_->Offer(inputs, timeout); });
  }
  void ForgetAllBut(std::span<const std::string> names) override {
    Call([&](OptionalTimeout timeout) { job_->ForgetAllBut(names, timeout); });
  }
  std::optional<Chunk> TakeIf(const std::function<bool(const std::string&)>& wanted) override {
    std::optional<Chunk> chunk;
    Call([&](OptionalTimeout timeout) { chunk = job_->TakeIf(wanted, timeout); });
    has_chunk_ = chunk.has_value();
    used_chunks_ = true;
    return chunk;
  }
  std::vector<std::uint64_t> Positions() override {
    std::vector<std::uint64_t> positions;
    Call([&](OptionalTimeout timeout) { positions = job_->Positions(timeout); });
    return positions;
  }
  void Done(const Chunk& chunk) override {
    // Only an active worker can erase the chunk's positions.
    Resume();
    Call([&](OptionalTimeout timeout) { job_->Done(chunk, timeout); });
    has_chunk_ = false;
  }
  void GiveBack(const Chunk& chunk) override {
    Call([&](OptionalTimeout timeout) { job_->GiveBack(chunk, timeout); });
    has_chunk_ = false;
  }
  std::vector<InputProgress> Inputs() override { return job_->Inputs(); }

 private:
  bool named() const { return !options_.fixed_rank; }

  chainring::Worker& Active() {
    if (suspended_) worker_->Resume(kPatientWait);
    suspended_ = false;
    return *worker_;
  }

  void Join() {
    Wait([&](OptionalTimeout timeout) {
      worker_ = client_.Join(
          options_.group, options_.fixed_rank.value_or(chainring::JoinOptions{.timeout = timeout}));
    });
    if (named()) job_.emplace(*worker_, table_);
  }

  // Repeats a call that times out. In a run's own group it does so only once, in case it was this
  // process that stood still; or, at the end, for as long as only the manager's answer is missing.
  template <typename Attempt>
  void Wait(const Attempt& attempt) {
    for (int timeouts = 0;; ++timeouts) {
      try {
        return attempt(named() || timeouts > 0 ? OptionalTimeout(kPatientWait) : std::nullopt);
      } catch (const chainring::Timeout& error) {
        const bool flushed = std::ranges::all_of(pushes_, &chainring::Pending::Done);
        if (options_.stop != nullptr && *options_.stop) {
          if (flushed) throw Stopped();
          throw;
        }
        if (!named() && timeouts > 0 && !(finishing_ && flushed)) throw;
        if (timeouts == 1) Notice(fmt::format("waiting on for the cluster: {}", error.what()));
      }
    }
  }

  template <typename Attempt>
  void Call(const Attempt& attempt) {
    while (true) {
      try {
        return Wait(attempt);
      } catch (const chainring::SessionEnded& error) {
        // A rollback has lost what was learned, which must not pass in silence.
        const bool rolled_back =
            std::string_view(error.what()).find("rolled back") != std::string_view::npos;
        if (!named() || rolled_back) throw;
      }
      const bool in_doubt = !used_chunks_ && !pushes_.empty();
      Notice(fmt::format("joining the group again after a pause{}",
                         in_doubt ? "; the last batches before it may be lost" : ""));
      pushes_.clear();
      job_.reset();
      worker_.reset();
      suspended_ = false;
      Join();
      if (std::exchange(has_chunk_, false)) throw ChunkLost();
    }
  }

  void Notice(const std::string& line) const {
    if (options_.notice) options_.notice(line);
  }

  chainring::Client& client_;
  const chainring::Table table_;
  const MemberOptions options_;
  std::optional<chainring::Worker> worker_;
  std::optional<chainring::Job> job_;
  std::deque<chainring::Pending> pushes_;
  std::vector<float> zeros_;
  bool suspended_ = false;
  bool has_chunk_ = false;
  bool used_chunks_ = false;
  bool finishing_ = false;
};

}  // namespace

std::unique_ptr<Model::Member> JoinGroup(chainring::Client& client, const chainring::Table& table,
                                         MemberOptions options) {
  return std::make_unique<GroupMember>(client, table, std::move(options));
}

}  // namespace cr::learn
