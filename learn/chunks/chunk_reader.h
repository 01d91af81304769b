#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <span>

#include <chainring/error.h>

#include "learn/chunks/chunks.h"
#include "learn/reading/reader.h"

namespace cr::learn {

// The file has gone or changed since it was cut, which says nothing against the rows that it had.
class FileUnavailable : public chainring::InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

// Reads one chunk after another, of any files and in any order. Its calls throw what those of
// Reader and OpenFile do, and the next Open starts afresh. Not thread-safe.
class ChunkReader {
 public:
  // `options.schema` must be set.
  explicit ChunkReader(const ReadOptions& options) : stop_(options.stop), recognizer_(options) {}

  // A file with no header takes the header of the last file in `earlier` that has one.
  void Open(const CutFile& cut, std::uint64_t chunk, std::span<const CutFilePtr> earlier = {});
  // Replaces the records of `block`. False at the end of the chunk.
  bool Next(std::size_t records, Block& block);
  // Closes the file, so that deleting it frees its disk space.
  void Close();

 private:
  // How the rows of a file are read.
  struct Layout {
    std::string id;
    std::shared_ptr<const Parser> parser;  // Null if there are no rows.
    char delimiter = 0;
    std::uint64_t first_line = 1;
    std::uint64_t first_byte = 0;
  };

  void OpenUnchanged(const CutFile& cut);
  bool HasOtherHeader();
  std::unique_ptr<Parser> Recognize(std::span<const CutFilePtr> earlier);
  std::unique_ptr<Parser> RecognizeFromStart();
  bool TakeHeaderOf(const CutFile& cut);
  std::uint64_t PieceStart(std::uint64_t piece) const;
  void OpenPiece(std::uint64_t piece);
  void SetOrigin(std::string name);

  StopCheck stop_;
  Recognizer recognizer_;
  std::set<const CutFile*> headerless_;  // Among the earlier files, which outlive this.
  Layout layout_;
  CutFile cut_;
  std::optional<OpenFile> file_;
  std::optional<LineReader> lines_;
  std::shared_ptr<const Block::Origin> origin_;
  std::uint64_t next_piece_ = 0;
  std::uint64_t pieces_ = 0;  // The file has this many pieces; 0 if none is to be opened.
};

}  // namespace cr::learn
