#pragma once

#include <optional>
#include <string>
#include <vector>

#include "learn/text/source.h"
#include "worker/backup/formats/file.h"
#include "worker/backup/formats/row_source.h"

namespace cr::cli {

// What `import` reads: safetensors, or text as people and spreadsheets write it, from a file, a
// pipe or a folder of parts, compressed or not. A stop is thrown as learn::Stopped.
class ImportSource final : public backup::RowSource {
 public:
  // A pipe is copied to a temporary file, so that it can be read twice.
  // `encoding` is that of text with no byte-order mark; empty means UTF-8.
  ImportSource(const std::string& path, learn::StopCheck stop, std::string encoding = "");

  std::string name() const override { return name_; }

 private:
  struct Part {
    learn::Input input;
    // Holds the bytes, unless they are text that `input` can give again.
    std::optional<backup::File> file;
    bool tensors = false;
  };

  Part Prepare(const learn::Input& input, const std::string& path) const;
  Description ReadBatches(backup::BatchVisitor visit, const backup::NoteSink& note) const override;

  const std::string name_;
  const learn::StopCheck stop_;
  const std::string encoding_;
  std::vector<Part> parts_;
};

}  // namespace cr::cli
