#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

// Settings are aggregates, meant for designated initializers. Releases add members at the end.
namespace chainring {

using Key = std::uint64_t;
using Seconds = std::chrono::duration<double>;

// How servers apply a push. A setting that is left out takes its default in a new table, and is
// not compared when an existing one is opened.
struct Updater {
  std::string name;
  std::map<std::string, double> settings;

  bool operator==(const Updater&) const = default;
};

Updater Sum();     // weight += value
Updater Assign();  // weight = value

// For the rest, a pushed value is a gradient. docs/updaters.md gives formulas and defaults.
struct SgdOptions {
  std::optional<double> lr, momentum;
};
Updater Sgd(const SgdOptions& options = {});

struct AdaGradOptions {
  std::optional<double> lr, epsilon, initial_accumulator;
};
Updater AdaGrad(const AdaGradOptions& options = {});
Updater RowWiseAdaGrad(const AdaGradOptions& options = {});

struct FtrlOptions {
  std::optional<double> lr, beta, l1, l2;
};
Updater Ftrl(const FtrlOptions& options = {});

struct AdamOptions {
  std::optional<double> lr, beta1, beta2, epsilon;
};
Updater Adam(const AdamOptions& options = {});

struct ProximalOptions {
  std::optional<double> lr, l1, l2, step_max;
};
Updater Proximal(const ProximalOptions& options = {});

// The value of a row that was never written. Random ones follow from the table's seed and the key.
struct Initializer {
  enum class Kind { kZeros, kConstant, kUniform, kNormal };
  Kind kind = Kind::kZeros;
  double a = 0;  // The constant, the low end, or the mean.
  double b = 0;  // The high end, or the standard deviation.

  bool operator==(const Initializer&) const = default;
};

Initializer Zeros();
Initializer Constant(double value);
Initializer Uniform(double low, double high);
Initializer Normal(double mean, double standard_deviation);

// How many iterations a worker may run ahead of the slowest of its group.
struct Delay {
  enum class Mode { kEventual, kBounded, kSequential };

  // NOLINTNEXTLINE(google-explicit-constructor): so that `.delay = 4` reads as it should.
  constexpr Delay(std::int64_t bound) : mode(Mode::kBounded), iterations(bound) {}
  // No bound.
  static constexpr Delay Eventual() { return Delay(Mode::kEventual); }
  // In lock step, with one update an iteration and results that repeat bit for bit.
  static constexpr Delay Sequential() { return Delay(Mode::kSequential); }

  bool operator==(const Delay&) const = default;

  Mode mode;
  std::int64_t iterations = 0;

 private:
  constexpr explicit Delay(Mode unbounded) : mode(unbounded) {}
};

enum class Precision { kFp32, kFp16, kBf16, kInt8 };

// Ways to send fewer bytes between clients and servers, in any combination. docs/filters.md says
// what each saves and costs.
struct Filters {
  // These change no value.
  bool keys = false;   // A key list that a server has seen is not sent again.
  bool zeros = false;  // Values that are zero are left out.
  bool lz4 = false;    // Keys and values are compressed.
  // These do, but never in Set or Scan. What a push loses is added to later pushes of its key.
  Precision push = Precision::kFp32;
  Precision pull = Precision::kFp32;
  double push_threshold = 0;  // A pushed value is held back until it adds up to more than this.
  double pull_threshold = 0;  // A repeated pull gets only values that have moved by more.

  bool operator==(const Filters&) const = default;
};

// The text form: "none", or a list such as "keys,zeros,lz4,push=fp16,pull=int8,push-threshold=0.01,
// pull-threshold=0.001". ParseFilters throws InvalidArgument.
Filters ParseFilters(const std::string& text);
std::string FormatFilters(const Filters& filters);

// Which keys have a row in a table that would otherwise grow without end. Zero means no such rule.
// Not for dense or sequential tables. docs/online-learning.md has the details.
struct Retention {
  std::uint32_t admit_after = 0;  // A key's pushes are dropped until this one, at most the 255th.
  Seconds ttl{0};                 // A row that is not written for this long is erased.
  std::uint64_t max_rows = 0;     // Beyond this, the least recently written rows are erased.
  std::uint64_t sketch_bytes = std::uint64_t{16} << 20;  // Counts the pushes for `admit_after`.

  bool operator==(const Retention&) const = default;
};

// What is left out takes its default in a new table, and is not compared in an existing one.
struct TableOptions {
  std::optional<std::uint32_t> dim;         // Floats a key. 1.
  std::optional<std::uint64_t> dense_size;  // Dense, with the keys 0 to dense_size - 1. 0: sparse.
  std::optional<Updater> updater;           // Sum().
  std::optional<Initializer> initializer;   // Zeros().
  std::optional<std::uint64_t> seed;        // One that follows from the table's name.
  std::optional<Delay> delay;               // Delay::Eventual().
  // The application's own notes. Stored when the table is created, and never compared.
  std::map<std::string, std::string> attributes;
  std::optional<Filters> filters;      // None.
  std::optional<Retention> retention;  // Every key that is written keeps its row.
  // A library's own defaults for a new table that is given no rate or no delay. Unlike a rate in
  // `updater`, or `delay`, they never change an existing table.
  std::optional<double> default_lr;
  std::optional<Delay> default_delay;
  // How servers store the weights: kFp32, or in two bytes as kFp16 or kBf16, to which each update
  // is rounded stochastically. The updater's state, and all that is pushed and pulled, stay floats.
  std::optional<Precision> dtype;
};

// A table's settings as they are now.
struct TableSettings {
  std::string name;
  std::uint32_t dim = 1;
  std::uint64_t dense_size = 0;
  Updater updater;
  Initializer initializer;
  std::uint64_t seed = 0;
  Delay delay = Delay::Eventual();
  std::map<std::string, std::string> attributes;
  Filters filters;
  Retention retention;
  Precision dtype = Precision::kFp32;
};

// What may change while a table is in use.
struct TableChanges {
  std::optional<double> lr;
  std::optional<Delay> delay;                     // Neither to nor from sequential.
  std::map<std::string, std::string> attributes;  // Added or replaced; an empty value removes.
  std::optional<Retention> retention;  // Replaces all the rules, so Retention{} ends them.
};

enum class Transport {
  kAuto,   // Verbs where both ends have a device, else TCP.
  kVerbs,  // An error where either has none.
  kTcp,
};

struct ConnectOptions {
  // Bounds every wait that is given no timeout of its own.
  Seconds timeout{30};
  Transport transport = Transport::kAuto;
  // The cluster's secret, which also encrypts all traffic. With none, the client reaches its own
  // user's clusters on loopback, and those that were started with --insecure.
  std::string secret_file;
  // The cluster ends the sessions of a process that is dead or frozen for this long.
  Seconds session_timeout{10};
  // The most memory that filters take: for the key lists and rows that servers keep for this
  // client; and, for each worker and table, for what lossy pushes have yet to deliver.
  std::size_t filter_cache_bytes = std::size_t{64} << 20;
  std::size_t residual_bytes = std::size_t{256} << 20;
  // For a cluster that has certificates: a PEM file of the authorities that sign them.
  std::string tls_ca_file;
  // For a cluster that was started with --plaintext, where the secret only authenticates.
  bool plaintext = false;
  // With no secret, also trusts an --insecure cluster that another user runs on loopback.
  bool insecure = false;
  // Lets a signal end long calls. Any thread that waits in the client asks this about 20 times a
  // second, with no lock held. Once it returns true, a wait ends with a Timeout, and a snapshot,
  // restore, export or import with an Error. It must go on returning true until that call has
  // ended.
  std::function<bool()> interrupted;
  // Pulls with a MaxAge prefer the servers that have this --zone. If empty: CHAINRING_ZONE.
  std::string zone;
};

}  // namespace chainring
