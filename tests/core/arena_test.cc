#include "core/base/arena.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <random>
#include <thread>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/limits.h"

namespace cr {
namespace {

TEST(Arena, GivesTheLowestRunThatFitsWhateverWasFreed) {
  constexpr std::size_t kPages = 64;
  const std::shared_ptr<Arena> arena = *Arena::Create(kPages * Arena::kPageBytes);
  std::array<bool, kPages> used{};
  std::vector<std::pair<std::shared_ptr<std::byte>, std::span<bool>>> blocks;
  std::mt19937_64 random(1);
  for (int step = 0; step < 5000; ++step) {
    if (!blocks.empty() && random() % 5 < 2) {
      std::swap(blocks[random() % blocks.size()], blocks.back());
      std::ranges::fill(blocks.back().second, false);
      blocks.pop_back();
      continue;
    }
    const std::size_t pages = 1 + random() % 9;
    const std::size_t first = std::search_n(used.begin(), used.end(), pages, false) - used.begin();
    std::shared_ptr<std::byte> block = arena->Take(pages * Arena::kPageBytes - random() % 4096);
    ASSERT_EQ(block.get(), first == kPages ? nullptr : arena->data() + first * Arena::kPageBytes);
    if (block == nullptr) continue;
    blocks.emplace_back(std::move(block), std::span(used).subspan(first, pages));
    std::ranges::fill(blocks.back().second, true);
  }
  blocks.clear();
  EXPECT_EQ(arena->Take(arena->size() + 1), nullptr);
  EXPECT_NE(arena->Take(arena->size()), nullptr);
}

TEST(Arena, LargeBuffersComeFromItWhileItIsPreferredAndHasRoom) {
  std::shared_ptr<Arena> arena = *Arena::Create(kMiB);
  const auto inside = [&](const Buffer& buffer) { return arena->Holds(buffer.Share().span()); };
  EXPECT_FALSE(inside(Buffer(kMiB)));
  arena->Prefer();
  EXPECT_FALSE(inside(Buffer(100)));
  const Buffer held(600 * kKiB);
  EXPECT_TRUE(inside(held));
  EXPECT_FALSE(inside(Buffer(600 * kKiB)));
  EXPECT_TRUE(inside(Buffer(400 * kKiB)));
  arena->StopPreferring();
  EXPECT_FALSE(inside(Buffer(400 * kKiB)));

  const std::weak_ptr<Arena> watched = std::exchange(arena, nullptr);
  EXPECT_FALSE(watched.expired()) << "a block keeps it";
}

TEST(Arena, AForkedChildHasItsOwnCopyOfEachBlock) {
  const std::shared_ptr<Arena> arena = *Arena::Create(kMiB);
  arena->Prefer();
  const auto filled = [](char c) { return Bytes::Copy(std::string(100 * kKiB, c)); };
  const auto holds = [](const Bytes& bytes, char c) {
    return bytes.text().find_first_not_of(c) == std::string_view::npos;
  };
  Bytes first = filled('a');
  Bytes gap = filled('b');
  const Bytes last = filled('c');
  gap = {};
  ASSERT_TRUE(arena->Holds(first.span()) && arena->Holds(last.span()));

#ifndef __SANITIZE_ADDRESS__  // Whose own allocator may be left locked.
  // No fork may leave the child with a lock that this thread held.
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) arena->Take(1);
  });
#endif
  for (int i = 0; i < 20; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      const bool same = holds(first, 'a') && holds(last, 'c');
      const std::byte* place = std::exchange(first, {}).data();
      _exit(same && filled('x').data() == place ? 0 : 1);
    }
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
    EXPECT_TRUE(holds(first, 'a'));
  }
}

}  // namespace
}  // namespace cr
