#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "worker/api/row_batch.h"
#include "worker/backup/formats/metadata.h"

namespace cr::backup {

using BatchVisitor = absl::FunctionRef<void(const worker::RowBatch& batch)>;
using NoteSink = std::function<void(const std::string& remark)>;

// The rows that an import takes. An import reads its source twice: once to check all of it, and
// once to write. Bad input is thrown as chainring::InvalidArgument.
class RowSource {
 public:
  struct Description {
    std::optional<ExportInfo> info;  // Nothing if the source is not an export.
    std::uint32_t dim = 0;           // Zero if nothing in the source shows it.
  };
  struct Contents : Description {
    std::uint64_t rows = 0;
    std::uint64_t deleted = 0;
    Key greatest = 0;
    float largest_value = 0;  // The value of the greatest magnitude, and its key.
    Key key_of_largest = 0;
  };

  virtual ~RowSource() = default;

  // For messages.
  virtual std::string name() const = 0;
  // Reads from start to end. Damage may show only at the end, so batches can be trusted only once
  // this has returned. `note` may be empty.
  Contents Read(BatchVisitor visit, const NoteSink& note = {}) const;

 protected:
  // Throws if `path` is a snapshot, whose files would otherwise be reported as damaged text.
  static void RefuseSnapshot(const std::string& path);

 private:
  virtual Description ReadBatches(BatchVisitor visit, const NoteSink& note) const = 0;
};

}  // namespace cr::backup
