#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <optional>
#include <string_view>

#include "worker/backup/formats/file.h"
#include "worker/backup/formats/metadata.h"
#include "worker/backup/formats/row_source.h"

// Rows as the tensors `keys`, `weights` and `deleted` of a safetensors file, in bounded memory.
namespace cr::backup {

class TensorsWriter {
 public:
  TensorsWriter(NewFile& out, const ExportInfo& info);

  void Add(const worker::RowBatch& batch);
  void Finish(absl::FunctionRef<void()> check_interruption);

 private:
  // The bytes of one tensor, from `start` in its file.
  struct Array {
    void Add(std::span<const std::byte> more);

    File& file;
    std::uint64_t start = 0;
    std::uint64_t bytes = 0;
    Checksum checksum;
  };

  TensorsHeader Header(std::uint64_t rows, std::uint64_t deleted) const;

  const Metadata metadata_;
  const std::uint32_t dim_;
  const bool increment_;
  // Tensors lie one after the other, so all but the first wait elsewhere until their sizes are
  // known.
  File deleted_file_;
  File weights_file_;
  Array keys_;
  Array deleted_{deleted_file_};
  Array weights_{weights_file_};
};

// Whether a file that starts like this is one. Text has no zero bytes, and UTF-16 not so many.
inline constexpr std::size_t kTensorsSniffBytes = 9;
bool IsSafetensors(std::string_view start);

// Whatever is wrong with the file is thrown as chainring::InvalidArgument.
class TensorsReader {
 public:
  // Reads the header. The file must outlive this.
  explicit TensorsReader(const File& file);

  const std::optional<ExportInfo>& info() const { return info_; }
  std::uint32_t dim() const { return dim_; }
  // Gives the deleted keys first. Batches can be trusted only once this has returned.
  void Read(BatchVisitor visit) const;

 private:
  using Tensor = TensorsHeader::Tensor;

  void CheckLayout() const;
  const Tensor* Find(const std::string& name, bool keys) const;
  void ReadKeys(const Tensor& tensor, std::uint64_t first, std::size_t count, Checksum& checksum,
                std::vector<Key>& out) const;
  void ReadWeights(std::uint64_t first, Checksum& checksum, worker::RowBatch& batch) const;

  const File& file_;
  std::uint64_t start_ = 0;  // Of the tensors.
  TensorsHeader header_;
  std::optional<ExportInfo> info_;
  const Tensor* keys_ = nullptr;
  const Tensor* weights_ = nullptr;
  const Tensor* deleted_ = nullptr;
  std::uint32_t dim_ = 0;
};

}  // namespace cr::backup
