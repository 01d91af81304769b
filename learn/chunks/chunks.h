#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "learn/text/open_file.h"

// How files are cut into chunks. Every process of a job must cut them alike, and a stopped job's
// record outlives a release, so a change here needs new ids.
namespace cr::learn {

struct CutOptions {
  std::uint64_t chunk_bytes = 0;
  // A chunk takes a piece from every stretch of its file, and so is a fair sample of a sorted one.
  bool striped = false;
  std::string encoding;  // The value of --encoding, or empty.
  StopCheck stop;
};

struct OtherHeaderSearch {
  std::mutex mutex;
  std::optional<bool> found;
};

// The rows below the header are cut into chunks × stripes pieces, and the chunk i has the pieces
// i, i + chunks, and so on. A file that is compressed, or whose Encoding converts the stream,
// cannot be read from the middle, and so is one chunk.
struct CutFile {
  std::string path;
  // Its name in a job: a hash of all its bytes, and whether it is shuffled. It is short, since the
  // cluster's map holds one for each file and epoch.
  std::string id;
  std::string old_id;  // Its name in a job that 0.1.0 began, which depends on the label too.
  std::int64_t modified_ns = 0;
  std::uint64_t bytes = 0;
  std::uint64_t chunks = 1;
  std::uint64_t stripes = 1;
  // Whether a header with other columns follows the first, once some reader has looked.
  std::shared_ptr<OtherHeaderSearch> other_header = std::make_shared<OtherHeaderSearch>();
};
using CutFilePtr = std::shared_ptr<const CutFile>;

// Reads all of `file`, which is the one at `path`. `label` is as much of that path as all machines
// agree on.
CutFilePtr Cut(const OpenFile& file, const std::string& path, const std::string& label,
               const CutOptions& options);
// Labels each with the last part of its path. The ids all differ, even if a file is given twice.
std::vector<CutFilePtr> CutAll(const std::vector<Input>& inputs, const CutOptions& options);

// The start of a row after `offset`, or else the end of the file. It does not fall as `offset`
// rises. Under a delimiter other than 0 cells may be quoted, and it passes over the newlines of
// any that is shorter than 64 KiB.
std::uint64_t RowStartAfter(const OpenFile& file, std::uint64_t offset, char delimiter);
// Where this line starts, counting from 1.
std::uint64_t LineStart(const OpenFile& file, std::uint64_t line);

}  // namespace cr::learn
