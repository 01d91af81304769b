#pragma once

#include <functional>
#include <utility>

#include "storage/disk.h"

namespace cr::storage {

// A view of a Disk through which one state machine hears of finished work on its own thread.
class PostingDisk final : public Disk {
 public:
  // `post` is thread-safe, keeps order, and must stay usable until `disk` is destroyed.
  PostingDisk(Disk& disk, std::function<void(std::function<void()>)> post)
      : disk_(disk), post_(std::move(post)) {}

  void Write(WriteBatch batch, std::function<void(const Status&)> done) override {
    disk_.Write(std::move(batch), [post = post_, done = std::move(done)](const Status& status) {
      post([done, status] { done(status); });
    });
  }
  ColdStore* cold() override { return disk_.cold(); }
  void RunInBackground(Job kind, std::function<bool()> step, std::function<void()> done) override {
    disk_.RunInBackground(kind, std::move(step),
                          [post = post_, done = std::move(done)] { post(done); });
  }
  Status WriteNow(WriteBatch batch) override { return disk_.WriteNow(std::move(batch)); }
  Status Scan(Space space, std::string_view begin, std::string_view end,
              const Visitor& visit) override {
    return disk_.Scan(space, begin, end, visit);
  }
  bool LostWrites() const override { return disk_.LostWrites(); }

 private:
  Disk& disk_;
  std::function<void(std::function<void()>)> post_;
};

}  // namespace cr::storage
