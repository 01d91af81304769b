// L1-regularised logistic regression by the solver of Li et al. (OSDI 2014). See docs/filters.md.
#include <chainring/chainring.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <future>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "data.h"
#include "solver.h"

namespace examples {
namespace {

constexpr const char* kUsage = R"(usage: l1_logistic FILE [FLAG VALUE]...
  --manager HOST:PORT  Else CHAINRING_MANAGER, else 127.0.0.1:7400
  --table NAME         l1_logistic
  --test FILE          Report the AUC on these examples
  --model FILE         Write "INDEX WEIGHT" for each weight but the zeros; the bias is index 0
  --l1 X               The penalty (1)
  --workers N          4
  --rank N             Run only this worker. By default all run here, as threads
  --blocks N           Of features (16)
  --delay N            How many blocks a worker may run ahead (2)
  --kkt X              The KKT filter's threshold, as a fraction of the penalty (0.9); 0 for none
  --filters LIST       The table's own filters (keys,zeros)
  --tolerance X        Stop when a pass moves no weight by more (0.001)
  --passes N           Or after this many (2000)
)";

struct Arguments {
  std::string train, test, model, manager;
  std::optional<std::uint32_t> rank;
  SolverOptions solver;
};

template <typename Number>
Number Parse(const std::string& flag, const std::string& text, Number least, Number most) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc() && end == text.data() + text.size() && number >= least && number <= most)
    return number;
  std::ostringstream message;
  message << flag << " must be from " << least << " to " << most << ", not '" << text << "'";
  throw std::invalid_argument(message.str());
}

Arguments ParseArguments(const std::vector<std::string>& words) {
  Arguments arguments{.train = words[0]};
  SolverOptions& solver = arguments.solver;
  for (std::size_t i = 1; i < words.size(); i += 2) {
    const std::string& flag = words[i];
    if (i + 1 == words.size()) throw std::invalid_argument(flag + " needs a value");
    const std::string& value = words[i + 1];
    if (flag == "--manager") {
      arguments.manager = value;
    } else if (flag == "--table") {
      solver.table = value;
    } else if (flag == "--test") {
      arguments.test = value;
    } else if (flag == "--model") {
      arguments.model = value;
    } else if (flag == "--l1") {
      solver.l1 = Parse(flag, value, 0.0, 1e30);
    } else if (flag == "--workers") {
      solver.workers = Parse(flag, value, 1U, 1024U);
    } else if (flag == "--rank") {
      arguments.rank = Parse(flag, value, 0U, 1023U);
    } else if (flag == "--blocks") {
      solver.blocks = Parse(flag, value, 1U, 65536U);
    } else if (flag == "--delay") {
      solver.delay = Parse(flag, value, 0U, 65536U);
    } else if (flag == "--kkt") {
      solver.kkt = Parse(flag, value, 0.0, 1.0);
    } else if (flag == "--filters") {
      solver.filters = chainring::ParseFilters(value);
    } else if (flag == "--tolerance") {
      solver.tolerance = Parse(flag, value, 0.0, 1.0);
    } else if (flag == "--passes") {
      solver.passes_max = Parse(flag, value, 1U, 1'000'000'000U);
    } else {
      throw std::invalid_argument("there is no flag " + flag + "; see --help");
    }
  }
  if (arguments.rank >= solver.workers)
    throw std::invalid_argument("--rank must be below --workers");
  return arguments;
}

struct Outcome {
  Solution solution;
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
};

// Each worker has a client of its own, as it would on its own machine. Counts are summed.
Outcome RunWorkers(const Arguments& arguments, const Data& data) {
  std::vector<std::future<Outcome>> workers;
  for (std::uint32_t rank = 0; rank < arguments.solver.workers; ++rank) {
    if (arguments.rank && rank != arguments.rank) continue;
    workers.push_back(std::async(std::launch::async, [&, rank] {
      chainring::Client client = chainring::Connect(arguments.manager);
      Solution solution = Solve(client, data, rank, arguments.solver);
      const auto traffic = client.Traffic();
      return Outcome{std::move(solution), traffic.bytes_sent, traffic.bytes_received};
    }));
  }
  Outcome all = workers[0].get();
  for (std::size_t i = 1; i < workers.size(); ++i) {
    const Outcome one = workers[i].get();
    all.solution.gradients += one.solution.gradients;
    all.solution.gradients_pushed += one.solution.gradients_pushed;
    all.bytes_sent += one.bytes_sent;
    all.bytes_received += one.bytes_received;
  }
  return all;
}

void WriteModel(const std::string& path, const std::vector<float>& weights) {
  std::ofstream file(path);
  file.precision(9);
  for (std::size_t feature = 0; feature < weights.size(); ++feature) {
    if (weights[feature] != 0) file << feature << ' ' << weights[feature] << '\n';
  }
  if (!file.flush()) throw std::runtime_error("cannot write " + path);
}

void Run(const Arguments& arguments) {
  const Data train = ReadLibsvm(arguments.train);
  const Data test = arguments.test.empty() ? Data{} : ReadLibsvm(arguments.test);
  const auto [solution, bytes_sent, bytes_received] = RunWorkers(arguments, train);

  double objective = SummedLogLoss(train, solution.weights);
  for (const float weight : solution.weights) objective += arguments.solver.l1 * std::abs(weight);
  const auto print = [](const char* name, auto value) {
    std::printf("%-17s %.12g\n", name, static_cast<double>(value));
  };
  print("objective", objective);
  print("nonzeros", std::ranges::count_if(solution.weights, [](float w) { return w != 0; }));
  print("passes", solution.passes);
  print("converged", solution.converged);
  print("gradients", solution.gradients);
  print("gradients_pushed", solution.gradients_pushed);
  print("bytes_sent", bytes_sent);
  print("bytes_received", bytes_received);
  if (!test.examples.empty()) print("test_auc", Auc(test, solution.weights));
  if (!arguments.model.empty()) WriteModel(arguments.model, solution.weights);
}

int Fail(const std::exception& error, int status) {
  std::fprintf(stderr, "l1_logistic: %s\n", error.what());
  return status;
}

}  // namespace
}  // namespace examples

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const bool help = std::ranges::count(words, "--help") > 0;
  if (help || words.empty() || words[0].starts_with("--")) {
    std::fputs(examples::kUsage, help ? stdout : stderr);
    return help ? 0 : 2;
  }
  examples::Run(examples::ParseArguments(words));
  return 0;
} catch (const std::invalid_argument& error) {
  return examples::Fail(error, 2);
} catch (const chainring::InvalidArgument& error) {
  return examples::Fail(error, 2);
} catch (const std::exception& error) {
  return examples::Fail(error, 1);
}
