// A topic model (LDA), by collapsed Gibbs sampling with bounded delay, as in Li et al. (OSDI 2014).
// Start one process for each worker, all with the same text:
//
//   lda news.txt --workers 2 & lda news.txt --workers 2
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <numeric>
#include <sstream>
#include <stdexcept>

#include "training.h"

namespace examples {
namespace {

constexpr const char* kUsage = R"(usage: lda FILE [FLAG VALUE]...
FILE has a document on each line, and every tenth is held out.
  --topics N           20
  --alpha X            The prior count of a topic in a document (0.1)
  --beta X             The prior count of a word in a topic (0.05)
  --sweeps N           200
  --seed N             1
  --assignments FILE   Write "KEY TOPIC" for each of this worker's tokens
  --workers N          How many processes take part (1); 0 samples here, with no cluster
  --manager HOST:PORT  Else CHAINRING_MANAGER, else 127.0.0.1:7400
  --table NAME         lda
  --batches N          Pulls and pushes in each worker's sweep (8)
  --delay N            How many batches a worker may run ahead (2)
)";

struct Arguments {
  std::string text, assignments;
  TrainingOptions training;
};

template <typename Number>
void Parse(const std::string& flag, const std::string& text, double least, Number& number) {
  constexpr double kMost = 1e6;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const auto value = static_cast<double>(number);
  if (error == std::errc() && end == text.data() + text.size() && value >= least &&
      value <= kMost) {
    return;
  }
  std::ostringstream message;
  message << flag << " must be from " << least << " to " << kMost << ", not '" << text << "'";
  throw std::invalid_argument(message.str());
}

Arguments ParseArguments(const std::vector<std::string>& words) {
  Arguments arguments{words[0]};
  TrainingOptions& options = arguments.training;
  for (std::size_t i = 1; i < words.size(); i += 2) {
    const std::string& flag = words[i];
    if (i + 1 == words.size()) throw std::invalid_argument(flag + " needs a value");
    const std::string& value = words[i + 1];
    if (flag == "--topics") {
      Parse(flag, value, 1, options.model.topics);
    } else if (flag == "--alpha") {
      Parse(flag, value, 1e-9, options.model.alpha);
    } else if (flag == "--beta") {
      Parse(flag, value, 1e-9, options.model.beta);
    } else if (flag == "--sweeps") {
      Parse(flag, value, 0, options.sweeps);
    } else if (flag == "--seed") {
      Parse(flag, value, 0, options.seed);
    } else if (flag == "--assignments") {
      arguments.assignments = value;
    } else if (flag == "--workers") {
      Parse(flag, value, 0, options.workers);
    } else if (flag == "--manager") {
      options.manager = value;
    } else if (flag == "--table") {
      options.table = value;
    } else if (flag == "--batches") {
      Parse(flag, value, 1, options.batches);
    } else if (flag == "--delay") {
      Parse(flag, value, 0, options.delay);
    } else {
      throw std::invalid_argument("there is no flag " + flag + "; see --help");
    }
  }
  return arguments;
}

void PrintTopics(const Corpus& corpus, std::size_t topics, const std::vector<float>& counts) {
  std::vector<Word> words(corpus.vocabulary.size());
  std::iota(words.begin(), words.end(), 0);
  const auto past_shown = words.begin() + std::min<std::ptrdiff_t>(std::ssize(words), 10);
  for (std::size_t k = 0; k < topics; ++k) {
    std::partial_sort(words.begin(), past_shown, words.end(), [&](Word a, Word b) {
      return counts[a * topics + k] > counts[b * topics + k];
    });
    std::printf("topic %zu:", k);
    for (auto word = words.begin(); word != past_shown; ++word) {
      std::printf(" %s", corpus.vocabulary[*word].c_str());
    }
    std::printf("\n");
  }
}

void Run(Arguments arguments) {
  const Corpus corpus = ReadCorpus(arguments.text);
  TrainingOptions& options = arguments.training;
  options.model.vocabulary = corpus.vocabulary.size();
  std::ofstream assignments;
  if (!arguments.assignments.empty()) {
    assignments.open(arguments.assignments);
    if (!assignments) throw std::invalid_argument("cannot write " + arguments.assignments);
  }

  const Trained trained =
      options.workers == 0 ? TrainAlone(corpus, options) : TrainOnCluster(corpus, options);
  if (assignments.is_open()) {
    for (const Batch& batch : trained.batches) {
      batch.ForEachToken(
          [&](Word word, auto topic) { assignments << word << ' ' << topic << '\n'; });
    }
    if (!assignments.flush()) throw std::runtime_error("cannot write " + arguments.assignments);
  }
  if (trained.rank == 0) PrintTopics(corpus, options.model.topics, trained.counts);
  if (trained.score.tokens == 0) throw std::invalid_argument("no held-out document has two words");
  std::printf("perplexity %.2f\n", std::exp(-trained.score.log_likelihood / trained.score.tokens));
}

}  // namespace
}  // namespace examples

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const bool help = std::find(words.begin(), words.end(), "--help") != words.end();
  if (help || words.empty()) {
    std::fputs(examples::kUsage, help ? stdout : stderr);
    return help ? 0 : 2;
  }
  examples::Run(examples::ParseArguments(words));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "lda: %s\n", error.what());
  return dynamic_cast<const std::invalid_argument*>(&error) != nullptr ? 2 : 1;
}
