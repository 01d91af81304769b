#include "storage/log_file.h"

#include <fcntl.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstring>
#include <random>
#include <vector>

#include "core/base/checksum.h"
#include "core/base/limits.h"

namespace cr::storage {
namespace {

constexpr std::size_t kBlockBytes = 4 * kKiB;
// Writes of these sizes bypass the page cache, where filling new pages costs several times the
// processor time of the write itself. For smaller writes, whole blocks would waste too much disk.
constexpr std::size_t kDirectBytesMin = 32 * kKiB;
constexpr std::size_t kSyncedDirectBytesMin = 8 * kKiB;
constexpr std::size_t kAlignedBufferBytes = 2 * kMiB;
// A sync of new blocks must also write the file's metadata, which doubles the cost of a small
// write. So a small write at a file's end preallocates, by adding zeros. fallocate does not help,
// since the first write to each of its blocks changes metadata too.
constexpr std::size_t kSmallWriteBytesMax = 64 * kKiB;
constexpr std::uint64_t kPreallocatedBytesMax = kMiB;

struct FileHeader {
  std::uint64_t checksum;
  std::uint64_t generation;  // Random, and new for each use of the file.
  std::uint64_t first_record;
};
struct RecordHeader {
  std::uint64_t checksum;
  // Differs between starts, so that a torn record which is written again has another checksum.
  std::uint64_t writer;
  std::uint64_t number;
  MapVersion map_version;
  std::uint64_t deltas;
};
struct DeltaHeader {
  std::uint64_t arc;
  Position previous;
  Position position;
  std::uint64_t body_bytes;
  std::uint64_t body_checksum;
};

// Both kinds of header begin with the checksum of what follows.
std::uint64_t ChecksumOfHeaders(std::span<const std::byte> headers, std::uint64_t seed) {
  return Checksum(headers.subspan(sizeof(std::uint64_t)), seed);
}

std::uint64_t RoundUpToBlock(std::uint64_t offset) {
  return (offset + kBlockBytes - 1) / kBlockBytes * kBlockBytes;
}

std::uint64_t RandomNumber() {
  std::random_device random;
  return std::uniform_int_distribution<std::uint64_t>()(random);
}

std::uint64_t SizeOf(const Descriptor& file) {
  return static_cast<std::uint64_t>(std::max<off_t>(lseek(file.get(), 0, SEEK_END), 0));
}

int WriteAll(const Descriptor& file, std::span<iovec> parts, std::uint64_t offset) {
  while (!parts.empty()) {
    const int count = static_cast<int>(std::min<std::size_t>(parts.size(), IOV_MAX));
    const ssize_t written = pwritev(file.get(), parts.data(), count, static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return written == 0 ? ENOSPC : errno;
    auto left = static_cast<std::size_t>(written);
    offset += left;
    for (; !parts.empty() && left >= parts[0].iov_len; parts = parts.subspan(1)) {
      left -= parts[0].iov_len;
    }
    if (left == 0) continue;
    parts[0] = {static_cast<std::byte*>(parts[0].iov_base) + left, parts[0].iov_len - left};
  }
  return 0;
}

}  // namespace

std::size_t StoredBytes(const LoggedDelta& delta) {
  return sizeof(DeltaHeader) + delta.body.size();
}

std::size_t StoredBytes(const LogRecord& record) {
  std::size_t bytes = sizeof(RecordHeader);
  for (const LoggedDelta& delta : record.deltas) bytes += StoredBytes(delta);
  return bytes;
}

LogFileReader::LogFileReader(const std::string& path)
    : file_(open(path.c_str(), O_RDONLY | O_CLOEXEC)),
      error_(file_.valid() || errno == EIO ? 0 : errno),
      size_(SizeOf(file_)) {
  // After a failed sync, the page cache may hold records that never reached the disk.
  fdatasync(file_.get());
  posix_fadvise(file_.get(), 0, 0, POSIX_FADV_DONTNEED);
  const std::optional<Bytes> bytes = Read(0, sizeof(FileHeader));
  if (!bytes) return;
  const FileHeader& header = bytes->As<FileHeader>()[0];
  if (header.checksum != ChecksumOfHeaders(bytes->span(), 0)) return;
  cursor_ = {sizeof(FileHeader), header.first_record, header.generation};
}

std::optional<Bytes> LogFileReader::Read(std::uint64_t offset, std::uint64_t size) {
  if (offset > size_ || size > size_ - offset) return std::nullopt;
  const Buffer buffer(size);
  for (std::size_t done = 0; done < size;) {
    const ssize_t got =
        pread(file_.get(), buffer.data() + done, size - done, static_cast<off_t>(offset + done));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0 && errno != EIO) error_ = errno;
    if (got <= 0) return std::nullopt;
    done += static_cast<std::size_t>(got);
  }
  return buffer.Share();
}

LogFileReader::Found LogFileReader::Next(LogRecord& record) {
  const LogCursor before = cursor_;
  const Found found = ReadAt(before, record);
  if (found == Found::kRecord) return found;
  // A record at the next block may also be the replacement for a torn one.
  const Found at_block =
      ReadAt({RoundUpToBlock(before.offset), before.number, before.seed}, record);
  return at_block == Found::kEnd ? found : at_block;
}

LogFileReader::Found LogFileReader::ReadAt(const LogCursor& expected, LogRecord& record) {
  const std::uint64_t offset = expected.offset;
  const std::optional<Bytes> start = Read(offset, sizeof(RecordHeader));
  if (!start) return Found::kEnd;
  const RecordHeader& header = start->As<RecordHeader>()[0];
  if (header.number != expected.number || header.deltas > size_) return Found::kEnd;
  const std::optional<Bytes> headers =
      Read(offset, sizeof(RecordHeader) + header.deltas * sizeof(DeltaHeader));
  if (!headers || header.checksum != ChecksumOfHeaders(headers->span(), expected.seed)) {
    return Found::kEnd;
  }
  const std::span<const DeltaHeader> deltas =
      headers->Slice(sizeof(RecordHeader), headers->size() - sizeof(RecordHeader))
          .As<DeltaHeader>();
  std::uint64_t body_bytes = 0;
  for (const DeltaHeader& delta : deltas) {
    if (delta.body_bytes > size_ - body_bytes) return Found::kEnd;
    body_bytes += delta.body_bytes;
  }
  cursor_ = {offset + headers->size() + body_bytes, header.number + 1, header.checksum};

  const std::optional<Bytes> bodies = Read(offset + headers->size(), body_bytes);
  if (!bodies) return Found::kBadBody;
  record.map_version = header.map_version;
  record.deltas.clear();
  std::size_t at = 0;
  for (const DeltaHeader& delta : deltas) {
    Bytes body = bodies->Slice(at, delta.body_bytes);
    at += body.size();
    if (Checksum(body.span()) != delta.body_checksum) return Found::kBadBody;
    record.deltas.push_back({static_cast<ArcId>(delta.arc), delta.previous, delta.position,
                             std::move(body), delta.body_checksum});
  }
  return Found::kRecord;
}

LogFileWriter::LogFileWriter(std::size_t file_bytes)
    : file_bytes_(file_bytes), id_(RandomNumber()) {}

int LogFileWriter::Begin(const std::string& path, std::uint64_t first_record) {
  return Resume(path, {0, first_record, RandomNumber()});
}

int LogFileWriter::Resume(const std::string& path, const LogCursor& cursor) {
  Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  if (!file.valid()) return errno;
  cached_ = std::move(file);
  direct_ = Descriptor(open(path.c_str(), O_WRONLY | O_DIRECT | O_CLOEXEC));
  size_ = SizeOf(cached_);
  cursor_ = cursor;
  unsynced_ = cursor.offset != 0;  // A process that was killed may have left records in the cache.
  return 0;
}

void LogFileWriter::Close() {
  cached_ = Descriptor();
  direct_ = Descriptor();
  unsynced_ = false;
}

bool LogFileWriter::Takes(std::size_t bytes) const {
  return cached_.valid() &&
         (cursor_.offset == 0 || RoundUpToBlock(cursor_.offset) + bytes <= file_bytes_);
}

int LogFileWriter::Append(std::span<const LogRecord> records, bool will_sync) {
  // All headers lie in one buffer, which must not move while pieces point into it.
  std::size_t header_bytes = sizeof(FileHeader);
  for (const LogRecord& record : records) {
    header_bytes += sizeof(RecordHeader) + record.deltas.size() * sizeof(DeltaHeader);
  }
  std::vector<std::byte> headers(header_bytes);
  std::byte* out = headers.data();
  std::vector<Piece> pieces;
  std::size_t bytes = 0;
  const auto add = [&](Piece piece) {
    if (piece.empty()) return;
    bytes += piece.size();
    if (!pieces.empty() && pieces.back().data() + pieces.back().size() == piece.data()) {
      pieces.back() = {pieces.back().data(), pieces.back().size() + piece.size()};
    } else {
      pieces.push_back(piece);
    }
  };
  const auto put = [&](const auto& header) {
    std::memcpy(out, &header, sizeof(header));
    out += sizeof(header);
  };
  const auto seal = [&](std::byte* start, std::uint64_t seed) {
    const std::uint64_t checksum = ChecksumOfHeaders({start, out}, seed);
    std::memcpy(start, &checksum, sizeof(checksum));
    add({start, out});
    return checksum;
  };

  if (cursor_.offset == 0) {
    put(FileHeader{0, cursor_.seed, cursor_.number});
    seal(headers.data(), 0);
  }
  for (const LogRecord& record : records) {
    std::byte* const start = out;
    put(RecordHeader{0, id_, cursor_.number++, record.map_version, record.deltas.size()});
    for (const LoggedDelta& delta : record.deltas) {
      put(DeltaHeader{Raw(delta.arc), delta.previous, delta.position, delta.body.size(),
                      delta.checksum});
    }
    cursor_.seed = seal(start, cursor_.seed);
    for (const LoggedDelta& delta : record.deltas) add(delta.body.span());
  }

  const bool direct =
      direct_.valid() && bytes >= (will_sync ? kSyncedDirectBytesMin : kDirectBytesMin);
  const std::uint64_t offset = direct ? RoundUpToBlock(cursor_.offset) : cursor_.offset;
  const std::uint64_t end = RoundUpToBlock(offset + bytes);
  cursor_.offset = direct ? end : offset + bytes;
  // The cache would read a block of a reused file from the disk before changing only part of it.
  static constexpr std::array<std::byte, kBlockBytes> kZeros{};
  if (end > RoundUpToBlock(offset) || end > size_) add({kZeros.data(), end - offset - bytes});
  if (end > size_) {
    // The file at most doubles, so that a small log stays small.
    const bool preallocates = will_sync && bytes <= kSmallWriteBytesMax;
    const std::uint64_t ahead = preallocates ? std::min(end, kPreallocatedBytesMax) : 0;
    for (size_ = end; size_ < std::min(end + ahead, file_bytes_); size_ += kBlockBytes) add(kZeros);
  }
  unsynced_ = true;
  if (direct) {
    if (const int error = WriteDirect(pieces, offset); error != EINVAL) return error;
    direct_ = Descriptor();  // The device wants larger blocks, or the file system refuses.
  }
  return WriteCached(pieces, offset);
}

int LogFileWriter::WriteCached(std::span<const Piece> pieces, std::uint64_t offset) const {
  std::vector<iovec> parts;
  parts.reserve(pieces.size());
  for (const Piece piece : pieces) {
    parts.push_back({const_cast<std::byte*>(piece.data()), piece.size()});
  }
  return WriteAll(cached_, parts, offset);
}

// The copy into aligned memory takes the place of the kernel's copy into its cache.
int LogFileWriter::WriteDirect(std::span<const Piece> pieces, std::uint64_t offset) {
  if (aligned_ == nullptr) {
    aligned_.reset(static_cast<std::byte*>(std::aligned_alloc(kBlockBytes, kAlignedBufferBytes)));
    if (aligned_ == nullptr) return ENOMEM;
  }
  std::size_t filled = 0;
  const auto write = [&] {
    iovec part{aligned_.get(), std::exchange(filled, 0)};
    return WriteAll(direct_, {&part, 1}, std::exchange(offset, offset + part.iov_len));
  };
  for (Piece piece : pieces) {
    while (!piece.empty()) {
      if (filled == kAlignedBufferBytes) {
        if (const int error = write(); error != 0) return error;
      }
      const std::size_t size = std::min(piece.size(), kAlignedBufferBytes - filled);
      std::memcpy(aligned_.get() + filled, piece.data(), size);
      filled += size;
      piece = piece.subspan(size);
    }
  }
  return write();
}

int LogFileWriter::Sync() {
  return std::exchange(unsynced_, false) && fdatasync(cached_.get()) != 0 ? errno : 0;
}

}  // namespace cr::storage
