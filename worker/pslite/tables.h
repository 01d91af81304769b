#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <chainring/chainring.h>

#include "worker/pslite/pairs.h"

namespace cr::pslite {

// The form in which a server declares a rule. Throws if the rule cannot be a table's.
std::string RuleText(const ps::internal::TableRule& rule);

// Makes a worker's calls on the apps that lie in tables, through the SDK. Thread-safe.
class Tables {
 public:
  // What one call asks of one table.
  struct Part {
    chainring::Table table;
    RawPairs pairs;
  };
  // Gets a part's error, or else its rows if it pulls. It may run on any thread.
  using Done = std::function<void(const std::string& error, RawPairs rows)>;

  explicit Tables(chainring::ConnectOptions options) : options_(std::move(options)) {}

  // Checks a call against the scheduler's verdict on its app. `slices` are those of the program's
  // own slicer, or null.
  std::vector<Part> Plan(int app, const std::string& verdict, const RawCall& call,
                         const RawSlices* slices, const std::vector<ps::Range>& ranges);
  void Start(const Part& part, bool push, bool pull, const Done& done);
  // Waits for the calls that have started, and disconnects.
  void Close();

 private:
  chainring::Table Open(const std::string& name, const std::string& verdict);
  void Finish(const Done& done, const std::exception_ptr& error, RawPairs rows);

  const chainring::ConnectOptions options_;
  std::mutex opening_;  // Guards the next three, and is held while the cluster forms.
  std::optional<chainring::Client> client_;
  std::map<std::string, chainring::Table> tables_;
  bool closed_ = false;
  std::mutex mutex_;
  std::condition_variable idle_;
  std::size_t under_way_ = 0;
};

}  // namespace cr::pslite
