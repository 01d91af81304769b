#include "transport/shared_memory/region.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <atomic>

namespace cr::transport::shared_memory {
namespace {

constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
// A process may usually have 65,530 mappings, and a region takes two. Most are left for other uses.
constexpr int kRegionsMax = 8192;

constinit std::atomic<int> regions = 0;

// A file on hugetlbfs can be sealed too, but raises SIGBUS when no huge page is free.
bool IsSafeToMap(const Descriptor& file) {
  struct stat status {};
  struct statfs system {};
  const int seals = fcntl(file.get(), F_GET_SEALS);
  return seals >= 0 && (seals & kSeals) == kSeals && fstat(file.get(), &status) == 0 &&
         status.st_size == static_cast<off_t>(kRegionBytes) && fstatfs(file.get(), &system) == 0 &&
         system.f_type == TMPFS_MAGIC;
}

}  // namespace

std::size_t WholePages(std::size_t size) {
  static const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return (size + page - 1) & ~(page - 1);
}

Descriptor CreateRegionFile() {
  // Growing a file past `ulimit -f` would raise SIGXFSZ.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < kRegionBytes) return {};
  Descriptor file(memfd_create("chainring", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file.valid() || fchmod(file.get(), S_IRUSR | S_IWUSR) != 0 ||
      ftruncate(file.get(), kRegionBytes) != 0 || fcntl(file.get(), F_ADD_SEALS, kSeals) != 0) {
    return {};
  }
  return file;
}

std::shared_ptr<Region> Region::Map(const Descriptor& file) {
  if (regions >= kRegionsMax || !IsSafeToMap(file)) return nullptr;
  void* data = mmap(nullptr, kRegionBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (data == MAP_FAILED) return nullptr;
  // Where shared memory gets huge pages by default, an idle connection would otherwise hold one.
  madvise(data, HeapOffset(Side::kConnecting), MADV_NOHUGEPAGE);
  ++regions;
  return std::shared_ptr<Region>(new Region(static_cast<std::byte*>(data)));
}

Region::~Region() {
  munmap(data_, kRegionBytes);
  --regions;
}

}  // namespace cr::transport::shared_memory
