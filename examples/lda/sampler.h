#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "corpus.h"

// Collapsed Gibbs sampling for LDA (Griffiths and Steyvers, 2004). It knows nothing of servers.
namespace examples {

struct Model {
  std::size_t topics = 20;
  double alpha = 0.1;  // The prior count of a topic in a document.
  double beta = 0.05;  // The prior count of a word in a topic.
  std::size_t vocabulary = 0;
};

// Some documents, and the topic that each of their tokens has now.
class Batch {
 public:
  Batch(const Model& model, std::span<const Document> documents, std::mt19937_64& random);

  // The distinct words, ascending. Arrays of counts have a row of `topics` for each.
  const std::vector<Word>& words() const { return words_; }
  // How often each word has each topic in this batch.
  std::vector<float> OwnCounts() const;
  // Draws a new topic for each token, and returns how many changed. `counts` and `totals`, which
  // are over the entire corpus and must include this batch, follow each draw.
  std::size_t Resample(std::span<float> counts, std::span<double> totals, std::mt19937_64& random);

  template <typename Visit>
  void ForEachToken(Visit visit) const {
    for (const std::vector<Token>& document : documents_) {
      for (const Token& token : document) visit(words_[token.row], token.topic);
    }
  }

 private:
  struct Token {
    std::uint32_t row;
    std::uint32_t topic;
  };

  Model model_;
  std::vector<Word> words_;
  std::vector<std::vector<Token>> documents_;
};

struct Score {
  double log_likelihood = 0;
  double tokens = 0;
};

// Scores by document completion: a document's topics are fitted to its tokens at even positions,
// and predict the others. `counts` has a row for every word of the vocabulary.
Score ScoreHeldOut(const Model& model, std::span<const float> counts,
                   std::span<const Document> documents);

}  // namespace examples
