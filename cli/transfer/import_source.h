#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cli/transfer/safetensors.h"
#include "learn/text/source.h"

namespace cr::cli {

// Text exports keep their metadata in comments "# NAME: VALUE", and end with this one.
inline constexpr std::string_view kLastLine = "# end";

// What `import` reads: safetensors or text, told apart by content, from a file, a pipe or a folder
// of parts. It needs no cluster. Bad input is thrown as chainring::InvalidArgument, and a stop as
// learn::Stopped.
class ImportSource {
 public:
  struct Contents {
    std::optional<ExportInfo> info;
    std::uint32_t dim = 0;  // Zero if nothing tells.
    std::uint64_t rows = 0;
    std::uint64_t deleted = 0;
    Key greatest = 0;
  };

  // A pipe is copied to a temporary file, so that it can be read twice.
  ImportSource(const std::string& path, learn::StopCheck stop);

  // Reads all of it. Batches can be trusted only once this has returned. `note` may be empty.
  Contents Read(BatchVisitor visit, const std::function<void(const std::string&)>& note = {}) const;

 private:
  struct Part {
    learn::Input input;
    std::optional<File>
        file;  // Where the bytes are, unless they are text that `input` can give again.
    bool tensors = false;
  };

  Part Prepare(const learn::Input& input, const std::string& path) const;

  const learn::StopCheck stop_;
  std::vector<Part> parts_;
};

}  // namespace cr::cli
