#pragma once

#include <string>

#include "worker/backup/formats/file.h"
#include "worker/backup/formats/row_source.h"

namespace cr::backup {

// One regular file: safetensors from any program, or text just as an export writes it.
class ExportFile final : public RowSource {
 public:
  explicit ExportFile(const std::string& path) : file_(Open(path)) {}

  std::string name() const override { return file_.name(); }

 private:
  static File Open(const std::string& path);
  Description ReadBatches(BatchVisitor visit, const NoteSink& note) const override;

  const File file_;
};

}  // namespace cr::backup
