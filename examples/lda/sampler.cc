#include "sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace examples {

Batch::Batch(const Model& model, std::span<const Document> documents, std::mt19937_64& random)
    : model_(model) {
  for (const Document& document : documents) {
    words_.insert(words_.end(), document.begin(), document.end());
  }
  std::sort(words_.begin(), words_.end());
  words_.erase(std::unique(words_.begin(), words_.end()), words_.end());
  words_.shrink_to_fit();
  for (const Document& document : documents) {
    std::vector<Token>& tokens = documents_.emplace_back();
    for (const Word word : document) {
      const auto row = std::lower_bound(words_.begin(), words_.end(), word) - words_.begin();
      tokens.push_back(
          {static_cast<std::uint32_t>(row), static_cast<std::uint32_t>(random() % model.topics)});
    }
  }
}

std::vector<float> Batch::OwnCounts() const {
  std::vector<float> counts(words_.size() * model_.topics);
  for (const std::vector<Token>& document : documents_) {
    for (const Token& token : document) ++counts[token.row * model_.topics + token.topic];
  }
  return counts;
}

std::size_t Batch::Resample(std::span<float> counts, std::span<double> totals,
                            std::mt19937_64& random) {
  const std::size_t topics = model_.topics;
  const double prior_total = model_.beta * static_cast<double>(model_.vocabulary);
  std::vector<double> in_document(topics), cumulative(topics);
  std::uniform_real_distribution<double> uniform;
  std::size_t changed = 0;
  for (std::vector<Token>& document : documents_) {
    std::fill(in_document.begin(), in_document.end(), 0);
    for (const Token& token : document) ++in_document[token.topic];
    for (Token& token : document) {
      float* const of_word = &counts[token.row * topics];
      const auto count = [&](float change) {
        in_document[token.topic] += change;
        of_word[token.topic] += change;
        totals[token.topic] += change;
      };
      count(-1);
      double sum = 0;
      for (std::size_t k = 0; k < topics; ++k) {
        sum += (in_document[k] + model_.alpha) * (of_word[k] + model_.beta) /
               (totals[k] + prior_total);
        cumulative[k] = sum;
      }
      const auto drawn = static_cast<std::uint32_t>(
          std::upper_bound(cumulative.begin(), cumulative.end() - 1, uniform(random) * sum) -
          cumulative.begin());
      changed += drawn != token.topic;
      token.topic = drawn;
      count(1);
    }
  }
  return changed;
}

Score ScoreHeldOut(const Model& model, std::span<const float> counts,
                   std::span<const Document> documents) {
  constexpr int kFittingSteps = 50;
  const std::size_t topics = model.topics;
  std::vector<double> totals(topics, model.beta * static_cast<double>(model.vocabulary));
  for (std::size_t i = 0; i < counts.size(); ++i) totals[i % topics] += counts[i];

  Score score;
  std::vector<double> mixture(topics), joint(topics);
  // Fills `joint` with the word's probability under each topic, and returns their sum.
  const auto probability = [&](Word word) {
    for (std::size_t k = 0; k < topics; ++k) {
      joint[k] = mixture[k] * (counts[word * topics + k] + model.beta) / totals[k];
    }
    return std::accumulate(joint.begin(), joint.end(), 0.0);
  };
  for (const Document& document : documents) {
    std::fill(mixture.begin(), mixture.end(), 1 / static_cast<double>(topics));
    for (int step = 0; step < kFittingSteps; ++step) {
      std::vector<double> expected(topics, model.alpha);
      for (std::size_t i = 0; i < document.size(); i += 2) {
        const double sum = probability(document[i]);
        for (std::size_t k = 0; k < topics; ++k) expected[k] += joint[k] / sum;
      }
      const double sum = std::accumulate(expected.begin(), expected.end(), 0.0);
      for (std::size_t k = 0; k < topics; ++k) mixture[k] = expected[k] / sum;
    }
    for (std::size_t i = 1; i < document.size(); i += 2) {
      score.log_likelihood += std::log(probability(document[i]));
      ++score.tokens;
    }
  }
  return score;
}

}  // namespace examples
