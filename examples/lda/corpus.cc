#include "corpus.h"

#include <cctype>
#include <fstream>
#include <stdexcept>
#include <unordered_map>

namespace examples {

Corpus ReadCorpus(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::invalid_argument("cannot open " + path);
  Corpus corpus;
  std::unordered_map<std::string, Word> words;
  std::string line, word;
  for (bool first = true; std::getline(file, line); first = false) {
    if (first && line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
    if (line.find('\0') != std::string::npos) {
      throw std::invalid_argument(path + " is not UTF-8 text; decompress or convert it first");
    }
    Document document;
    for (const unsigned char byte : line + ' ') {
      if (byte >= 0x80 || std::isalnum(byte) != 0) {
        word += static_cast<char>(std::tolower(byte));
      } else if (!word.empty()) {
        const auto [known, fresh] = words.try_emplace(word, words.size());
        if (fresh) corpus.vocabulary.push_back(word);
        document.push_back(known->second);
        corpus.checksum = corpus.checksum * 1000003 + known->second + document.size();
        word.clear();
      }
    }
    if (document.empty()) continue;
    const bool tenth = (corpus.training.size() + corpus.held_out.size()) % 10 == 9;
    (tenth ? corpus.held_out : corpus.training).push_back(std::move(document));
  }
  if (file.bad()) throw std::invalid_argument("cannot read " + path);
  if (corpus.held_out.empty()) {
    throw std::invalid_argument(path + " has under 10 documents; put one on each line");
  }
  return corpus;
}

}  // namespace examples
