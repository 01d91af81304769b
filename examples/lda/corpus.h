#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace examples {

using Word = std::uint32_t;  // An index into the vocabulary.
using Document = std::vector<Word>;

struct Corpus {
  std::vector<std::string> vocabulary;  // In order of first use.
  std::vector<Document> training;
  std::vector<Document> held_out;  // Every tenth document.
  std::uint64_t checksum = 0;      // Of the documents' words.
};

// Reads UTF-8 text with a document on each line. A word is a run of letters, digits and characters
// beyond ASCII, with ASCII letters in lower case. Lines with no word are left out.
Corpus ReadCorpus(const std::string& path);

}  // namespace examples
