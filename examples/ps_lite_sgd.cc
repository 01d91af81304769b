// A program for ps-lite, in C++14, that learns w = (1, 2, 3). Start it in every role, with the
// DMLC_* variables set. Its servers apply SGD, in one of two ways:
//
//   ps_lite_sgd              with a handler, whose weights die with their server
//   ps_lite_sgd replicated   with an updater, whose weights have replicas
#include <cstdio>
#include <unordered_map>
#include <vector>

#include "ps/ps.h"

struct SgdHandler {
  void operator()(const ps::KVMeta& request, const ps::KVPairs<float>& pairs,
                  ps::KVServer<float>* server) {
    ps::KVPairs<float> response;
    response.keys = pairs.keys;
    for (std::size_t i = 0; i < pairs.keys.size(); ++i) {
      if (request.push) weights[pairs.keys[i]] -= 0.1F * pairs.vals[i];
      if (request.pull) response.vals.push_back(weights[pairs.keys[i]]);
    }
    server->Response(request, response);
  }

  std::unordered_map<ps::Key, float> weights;
};

void Train() {
  ps::KVWorker<float> worker(0, 0);
  const std::vector<ps::Key> keys = {1, ps::kMaxKey / 2, ps::kMaxKey - 9};
  std::vector<float> weights, gradient(keys.size());
  for (int step = 0; step < 200; ++step) {
    worker.Wait(worker.Pull(keys, &weights));
    for (std::size_t i = 0; i < keys.size(); ++i) {
      gradient[i] = weights[i] - static_cast<float>(i + 1);
    }
    worker.Wait(worker.Push(keys, gradient));
  }
  std::printf("%.3f %.3f %.3f\n", weights[0], weights[1], weights[2]);
}

int main(int argc, char** /*argv*/) try {
  ps::Start(0);
  if (ps::IsServer()) {
    auto* server = new ps::KVServer<float>(0);
    if (argc > 1) {
      server->set_request_handle(ps::KVServerUpdater("sgd", {{"lr", 0.1}}));
    } else {
      server->set_request_handle(SgdHandler());
    }
    ps::RegisterExitCallback([server] { delete server; });
  }
  if (ps::IsWorker()) Train();
  ps::Finalize(0);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
