#include "worker/backup/formats/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/base/bytes.h"
#include "core/base/floats.h"
#include "core/filters/narrow.h"
#include "worker/backup/formats/messages.h"

namespace cr::backup {
namespace {

constexpr std::size_t kLengthBytes = sizeof(std::uint64_t);
constexpr std::uint64_t kHeaderLengthMax = 16 * kMiB;
constexpr std::size_t kCopyBytes = 4 * kMiB;
constexpr const char* kChecksumsKey = "checksums";

// Zero for a type that cannot stand there.
std::size_t KeyWidth(std::string_view dtype) {
  if (dtype == "U64" || dtype == "I64") return 8;
  return dtype == "U32" || dtype == "I32" ? 4 : 0;
}
std::size_t WeightWidth(std::string_view dtype) {
  if (dtype == "F16" || dtype == "BF16") return 2;
  return dtype == "F32" ? 4 : dtype == "F64" ? 8 : 0;
}

// The last checksum covers what the tensors' checksums do not: the settings and the tokens.
std::string Checksums(const Metadata& metadata, const Checksum& keys, const Checksum& weights,
                      const Checksum& deleted) {
  Checksum own;
  for (const char* name : {"since", "table", "token"}) {
    if (const auto at = metadata.find(name); at != metadata.end()) own.Add(BytesOf(at->second));
  }
  return fmt::format("{:016x},{:016x},{:016x},{:016x}", keys.value(), weights.value(),
                     deleted.value(), own.value());
}

template <typename From, typename To>
void Convert(const std::byte* in, std::vector<To>& out) {
  for (To& to : out) {
    From from;
    std::memcpy(&from, in, sizeof(from));
    in += sizeof(from);
    to = static_cast<To>(from);
  }
}

}  // namespace

void TensorsWriter::Array::Add(std::span<const std::byte> more) {
  file.WriteAt(start + bytes, more);
  bytes += more.size();
  checksum.Add(more);
}

TensorsWriter::TensorsWriter(NewFile& out, const ExportInfo& info)
    : metadata_(ToMetadata(info)),
      dim_(info.spec.dim),
      increment_(info.since.has_value()),
      deleted_file_(File::Scratch(out.folder(), out.file().name())),
      weights_file_(File::Scratch(out.folder(), out.file().name())),
      keys_{out.file()} {
  // The header is written last, and padded with spaces, into a gap that fits any of its numbers.
  constexpr std::size_t kNumberBytesMax = 10 * 20;
  keys_.start = kLengthBytes + Padded(Header(0, 0).text().size() + kNumberBytesMax);
}

TensorsHeader TensorsWriter::Header(std::uint64_t rows, std::uint64_t deleted) const {
  const std::uint64_t keys_end = rows * sizeof(Key);
  const std::uint64_t deleted_end = keys_end + deleted * sizeof(Key);
  TensorsHeader header{{}, metadata_};
  header.metadata[kChecksumsKey] =
      Checksums(metadata_, keys_.checksum, weights_.checksum, deleted_.checksum);
  header.tensors["keys"] = {"U64", {rows}, 0, keys_end};
  if (increment_) header.tensors["deleted"] = {"U64", {deleted}, keys_end, deleted_end};
  header.tensors["weights"] = {
      "F32", {rows, dim_}, deleted_end, deleted_end + rows * dim_ * sizeof(float)};
  return header;
}

void TensorsWriter::Add(const worker::RowBatch& batch) {
  keys_.Add(BytesOf(batch.keys));
  weights_.Add(BytesOf(batch.values));
  deleted_.Add(BytesOf(batch.erased));
}

void TensorsWriter::Finish(absl::FunctionRef<void()> check_interruption) {
  File& out = keys_.file;
  std::uint64_t end = keys_.start + keys_.bytes;
  const Buffer buffer(kCopyBytes);
  for (const Array* array : {&deleted_, &weights_}) {
    for (std::uint64_t at = 0; at < array->bytes; at += kCopyBytes) {
      check_interruption();
      const std::span part(buffer.data(), std::min<std::uint64_t>(kCopyBytes, array->bytes - at));
      array->file.ReadAt(at, part);
      array->file.Release(at, part.size());
      out.WriteAt(end + at, part);
    }
    end += array->bytes;
  }
  std::string text = Header(keys_.bytes / sizeof(Key), deleted_.bytes / sizeof(Key)).text();
  const std::array length{keys_.start - kLengthBytes};
  CR_CHECK(text.size() <= length[0]);
  text.resize(length[0], ' ');
  out.WriteAt(0, BytesOf(length));
  out.WriteAt(kLengthBytes, BytesOf(text));
}

bool IsSafetensors(std::string_view start) {
  return start.size() >= kTensorsSniffBytes &&
         start.substr(4, 5) == std::string_view("\0\0\0\0{", 5);
}

TensorsReader::TensorsReader(const File& file) : file_(file) {
  const std::string& name = file.name();
  const std::uint64_t size = file.Size();
  std::array<std::uint64_t, 1> length{};
  if (size >= kLengthBytes) file.ReadAt(0, std::as_writable_bytes(std::span(length)));
  if (length[0] > kHeaderLengthMax) {
    throw BadInput("{} is damaged, or is not a safetensors file: its header would be over {} MiB",
                   name, kHeaderLengthMax / kMiB);
  }
  start_ = kLengthBytes + length[0];
  if (start_ > size) throw BadInput("{} is cut short: it ends within its header", name);
  std::string text(length[0], ' ');
  file.ReadAt(kLengthBytes, std::as_writable_bytes(std::span(text)));
  header_ = TensorsHeader::Parse(text, name);
  info_ = FromMetadata(header_.metadata, name);
  CheckLayout();

  keys_ = Find("keys", true);
  weights_ = Find("weights", false);
  deleted_ = Find("deleted", true);
  if (keys_ == nullptr || weights_ == nullptr) {
    std::vector<std::string> names;
    names.reserve(header_.tensors.size());
    for (const auto& [tensor_name, tensor] : header_.tensors) names.push_back(tensor_name);
    throw BadInput("{} needs the tensors `keys` and `weights`, and has {}", name,
                   names.empty() ? "none" : Listed(names));
  }
  if (keys_->shape[0] != weights_->shape[0]) {
    throw BadInput("{} has {} keys, but {} rows of weights", name, keys_->shape[0],
                   weights_->shape[0]);
  }
  const std::uint64_t dim = weights_->shape.size() == 1 ? 1 : weights_->shape[1];
  if (dim == 0 || dim > kDimMax) {
    throw BadInput("{} has {} weights a key, and a table holds 1 to {}", name, dim, kDimMax);
  }
  dim_ = static_cast<std::uint32_t>(dim);
  if (info_ && info_->spec.dim != dim_) {
    throw BadInput("{} has {} weights a key, but its metadata says {}", name, dim_,
                   info_->spec.dim);
  }
}

// The format wants the tensors to fill the file, with no gap and no overlap.
void TensorsReader::CheckLayout() const {
  std::vector<std::pair<std::uint64_t, std::uint64_t>> spans;
  spans.reserve(header_.tensors.size());
  for (const auto& [name, tensor] : header_.tensors) spans.emplace_back(tensor.begin, tensor.end);
  std::sort(spans.begin(), spans.end());
  std::uint64_t filled = 0;
  for (const auto& [begin, end] : spans) {
    if (begin != filled || end < begin) {
      throw BadInput("{} is damaged: its tensors overlap, or leave a gap", file_.name());
    }
    filled = end;
  }
  if (const std::uint64_t size = file_.Size() - start_; size != filled) {
    throw BadInput("{} is {}: it has {} bytes of tensors, and its header says {}", file_.name(),
                   size < filled ? "cut short" : "damaged", size, filled);
  }
}

const TensorsHeader::Tensor* TensorsReader::Find(const std::string& name, bool keys) const {
  const auto found = header_.tensors.find(name);
  if (found == header_.tensors.end()) return nullptr;
  const Tensor& tensor = found->second;
  std::uint64_t bytes = keys ? KeyWidth(tensor.dtype) : WeightWidth(tensor.dtype);
  if (bytes == 0) {
    throw BadInput("the tensor `{}` of {} is {}, and must be {}", name, file_.name(),
                   Quoted(tensor.dtype), keys ? "U64, I64, U32 or I32" : "F32, F64, F16 or BF16");
  }
  const std::vector<std::uint64_t>& shape = tensor.shape;
  if (shape.empty() || shape.size() > 2 || (keys && shape.size() == 2 && shape[1] != 1)) {
    throw BadInput("the tensor `{}` of {} must have the shape {}", name, file_.name(),
                   keys ? "[n]" : "[n, dim] or [n]");
  }
  bool overflow = false;
  for (const std::uint64_t size : shape) overflow |= __builtin_mul_overflow(bytes, size, &bytes);
  if (overflow || bytes != tensor.end - tensor.begin) {
    throw BadInput("{} is damaged: the shape of `{}` does not fit its bytes", file_.name(), name);
  }
  return &tensor;
}

void TensorsReader::ReadKeys(const Tensor& tensor, std::uint64_t first, std::size_t count,
                             Checksum& checksum, std::vector<Key>& out) const {
  const std::size_t width = KeyWidth(tensor.dtype);
  const Buffer raw(count * width);
  file_.ReadAt(start_ + tensor.begin + first * width, {raw.data(), raw.size()});
  checksum.Add({raw.data(), raw.size()});
  out.resize(count);
  // An I64 stands for the key with the same bits, as where a library has no unsigned type.
  if (width == sizeof(Key)) return Convert<Key>(raw.data(), out);
  Convert<std::uint32_t>(raw.data(), out);
  if (tensor.dtype == "I32" && std::ranges::max(out) >> 31 != 0) {
    throw BadInput("{} has a negative key among its I32 ones; save them as U64", file_.name());
  }
}

void TensorsReader::ReadWeights(std::uint64_t first, Checksum& checksum,
                                worker::RowBatch& batch) const {
  const std::string& dtype = weights_->dtype;
  const std::size_t row_bytes = dim_ * WeightWidth(dtype);
  const Buffer raw(batch.keys.size() * row_bytes);
  file_.ReadAt(start_ + weights_->begin + first * row_bytes, {raw.data(), raw.size()});
  checksum.Add({raw.data(), raw.size()});
  batch.values.resize(batch.keys.size() * dim_);
  if (dtype == "F64") {
    Convert<double>(raw.data(), batch.values);
  } else {
    using enum Precision;
    Widen(dtype == "F32" ? kFp32 : dtype == "F16" ? kFp16 : kBf16, raw.data(), batch.values);
  }
  if (const std::size_t at = FindNotFinite(batch.values); at != batch.values.size()) {
    throw BadInput(
        "{}, row {} (from 0): a weight of key {} is {}, and must be a finite 32-bit float",
        file_.name(), first + at / dim_, batch.keys[at / dim_], batch.values[at]);
  }
}

void TensorsReader::Read(BatchVisitor visit) const {
  const std::uint64_t batch_rows = worker::BatchRows(dim_);
  worker::RowBatch batch;
  Checksum keys;
  Checksum weights;
  Checksum deleted;
  for (std::uint64_t at = 0; deleted_ != nullptr && at < deleted_->shape[0]; at += batch_rows) {
    ReadKeys(*deleted_, at, std::min(batch_rows, deleted_->shape[0] - at), deleted, batch.erased);
    visit(batch);
  }
  batch.Clear();
  for (std::uint64_t at = 0; at < keys_->shape[0]; at += batch_rows) {
    ReadKeys(*keys_, at, std::min(batch_rows, keys_->shape[0] - at), keys, batch.keys);
    ReadWeights(at, weights, batch);
    visit(batch);
  }
  const auto stated = header_.metadata.find(kChecksumsKey);
  if (info_ && stated != header_.metadata.end() &&
      stated->second != Checksums(header_.metadata, keys, weights, deleted)) {
    throw BadInput(
        "{} is damaged: it does not match its checksums; if it was changed on purpose, remove `{}` "
        "from its metadata",
        file_.name(), kChecksumsKey);
  }
}

}  // namespace cr::backup
