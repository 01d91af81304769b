#include "worker/api/settings.h"

#include <fmt/format.h>

#include <cmath>
#include <initializer_list>
#include <utility>

#include <chainring/error.h>

#include "core/map/filters.h"

namespace chainring {
namespace {

Updater Named(std::string name,
              std::initializer_list<std::pair<const char*, std::optional<double>>> settings) {
  Updater updater{std::move(name)};
  for (const auto& [setting, value] : settings) {
    if (value) updater.settings[setting] = *value;
  }
  return updater;
}

Updater AdaGradNamed(std::string name, const AdaGradOptions& options) {
  return Named(std::move(name), {{"lr", options.lr},
                                 {"epsilon", options.epsilon},
                                 {"initial_accumulator", options.initial_accumulator}});
}

static_assert(cr::Raw(Precision::kFp16) == cr::Raw(cr::Precision::kFp16) &&
              cr::Raw(Precision::kBf16) == cr::Raw(cr::Precision::kBf16) &&
              cr::Raw(Precision::kInt8) == cr::Raw(cr::Precision::kInt8));

// Between Filters and cr::FilterSpec, either way.
template <typename To, typename From>
To ConvertFilters(const From& from) {
  return {from.keys,
          from.zeros,
          from.lz4,
          static_cast<decltype(To::push)>(from.push),
          static_cast<decltype(To::pull)>(from.pull),
          from.push_threshold,
          from.pull_threshold};
}

}  // namespace

Updater Sum() { return {"sum"}; }
Updater Assign() { return {"assign"}; }

Updater Sgd(const SgdOptions& options) {
  return Named("sgd", {{"lr", options.lr}, {"momentum", options.momentum}});
}

Updater AdaGrad(const AdaGradOptions& options) { return AdaGradNamed("adagrad", options); }

Updater RowWiseAdaGrad(const AdaGradOptions& options) {
  return AdaGradNamed("rowwise_adagrad", options);
}

Updater Ftrl(const FtrlOptions& options) {
  return Named(
      "ftrl", {{"lr", options.lr}, {"beta", options.beta}, {"l1", options.l1}, {"l2", options.l2}});
}

Updater Adam(const AdamOptions& options) {
  return Named("adam", {{"lr", options.lr},
                        {"beta1", options.beta1},
                        {"beta2", options.beta2},
                        {"epsilon", options.epsilon}});
}

Updater Proximal(const ProximalOptions& options) {
  return Named(
      "proximal",
      {{"lr", options.lr}, {"l1", options.l1}, {"l2", options.l2}, {"step_max", options.step_max}});
}

Initializer Zeros() { return {}; }
Initializer Constant(double value) { return {Initializer::Kind::kConstant, value}; }
Initializer Uniform(double low, double high) { return {Initializer::Kind::kUniform, low, high}; }

Initializer Normal(double mean, double standard_deviation) {
  return {Initializer::Kind::kNormal, mean, standard_deviation};
}

Filters ParseFilters(const std::string& text) {
  const cr::Result<cr::FilterSpec> filters = cr::ParseFilters(text);
  if (!filters.ok()) throw InvalidArgument(cr::MessageOf(filters.status()));
  return ConvertFilters<Filters>(*filters);
}

std::string FormatFilters(const Filters& filters) {
  return cr::Describe(ConvertFilters<cr::FilterSpec>(filters));
}

}  // namespace chainring

namespace cr::worker {
namespace {

using chainring::Delay;
using chainring::Initializer;

static_assert(Raw(Delay::Mode::kBounded) == Raw(Mode::kBounded) &&
              Raw(Delay::Mode::kSequential) == Raw(Mode::kSequential));
static_assert(Raw(Initializer::Kind::kConstant) == Raw(InitializerKind::kConstant) &&
              Raw(Initializer::Kind::kUniform) == Raw(InitializerKind::kUniform) &&
              Raw(Initializer::Kind::kNormal) == Raw(InitializerKind::kNormal));

void SetDelay(TableSpec& spec, const Delay& delay) {
  spec.mode = static_cast<Mode>(delay.mode);
  spec.delay = delay.iterations;
}

RetentionSpec RetentionSpecOf(const chainring::Retention& given) {
  // Rounded up, so that a tiny one is not none. Normalize refuses what is out of range.
  const double ttl_us = std::ceil(given.ttl.count() * 1e6);
  const Duration ttl(ttl_us >= 0 && ttl_us < 1e18 ? static_cast<std::int64_t>(ttl_us) : -1);
  return {given.admit_after, ttl, given.max_rows, given.sketch_bytes};
}

// Whether the table was created or last opened with that retention, which a restarted worker
// repeats.
bool WasGiven(const TableSpec& spec, const RetentionSpec& retention) {
  return spec.given && (retention == spec.given->at_creation.retention ||
                        retention == spec.given->latest.retention);
}

std::string DescribeKeys(const TableSpec& spec) {
  return spec.dense() ? fmt::format("{} dense keys", spec.dense_size) : "sparse keys";
}

template <typename Value>
void Note(std::string& list, std::string_view what, const Value& actual, const Value& wanted) {
  if (actual == wanted) return;
  list += fmt::format("{}{}{}, not {}", list.empty() ? "" : "; ", what, actual, wanted);
}

}  // namespace

Result<TableSpec> SpecOf(const std::string& name, const chainring::TableOptions& options) {
  TableSpec spec{name, options.dim.value_or(1), options.dense_size.value_or(0)};
  if (options.updater) spec.updater = {options.updater->name, options.updater->settings};
  if (const std::optional<Initializer>& given = options.initializer) {
    spec.initializer = {static_cast<InitializerKind>(given->kind), given->a, given->b};
  }
  if (options.default_lr) spec.updater.settings.try_emplace("lr", *options.default_lr);
  spec.seed = options.seed.value_or(DefaultSeed(spec));
  SetDelay(spec, options.delay.value_or(options.default_delay.value_or(Delay::Eventual())));
  spec.attributes = options.attributes;
  if (options.filters) spec.filters = chainring::ConvertFilters<FilterSpec>(*options.filters);
  if (options.retention) spec.retention = RetentionSpecOf(*options.retention);
  if (options.dtype) spec.dtype = static_cast<Precision>(*options.dtype);
  CR_RETURN_IF_ERROR(Normalize(spec));
  return spec;
}

chainring::TableSettings SettingsOf(const TableSpec& spec) {
  Delay delay = spec.delay;
  delay.mode = static_cast<Delay::Mode>(spec.mode);
  const InitializerSpec& initializer = spec.initializer;
  chainring::Retention retention{spec.retention.admit_after, spec.retention.ttl,
                                 spec.retention.max_rows};
  if (retention.admit_after != 0) retention.sketch_bytes = spec.retention.sketch_bytes;
  return {spec.name,
          spec.dim,
          spec.dense_size,
          {spec.updater.name, spec.updater.settings},
          {static_cast<Initializer::Kind>(initializer.kind), initializer.a, initializer.b},
          spec.seed,
          delay,
          spec.attributes,
          chainring::ConvertFilters<chainring::Filters>(spec.filters),
          retention,
          static_cast<chainring::Precision>(spec.dtype)};
}

Result<TableChange> ChangeOf(const TableSpec& spec, const chainring::TableChanges& changes) {
  TableSpec changed = spec;
  if (changes.lr) changed.updater.settings["lr"] = *changes.lr;
  if (changes.delay) SetDelay(changed, *changes.delay);
  if (changes.retention) changed.retention = RetentionSpecOf(*changes.retention);
  // The manager checks the outcome too. This keeps the request itself within bounds.
  changed.attributes = changes.attributes;
  CR_RETURN_IF_ERROR(Normalize(changed));
  if ((changed.mode == Mode::kSequential) != (spec.mode == Mode::kSequential)) {
    return Fail(Code::kInvalidArgument,
                "the delay of table '{}' cannot change to or from sequential", spec.name);
  }
  TableChange change{changes.lr, std::nullopt, changed.delay, changes.attributes};
  if (changes.delay && changed.mode != Mode::kSequential) change.mode = changed.mode;
  if (changes.retention) change.retention = changed.retention;
  return change;
}

chainring::TableChanges LiveSettingsIn(const chainring::TableOptions& options) {
  chainring::TableChanges given{.delay = options.delay, .retention = options.retention};
  if (options.updater && options.updater->settings.contains("lr")) {
    given.lr = options.updater->settings.at("lr");
  }
  return given;
}

bool AlreadyGiven(const TableSpec& spec, const TableChange& change) {
  const auto holds_change = [&](const LiveSettings& values) {
    return (!change.lr || change.lr == values.lr) &&
           (!change.retention || change.retention == values.retention) &&
           (!change.mode || (change.mode == values.mode && change.delay == values.delay));
  };
  return holds_change(spec.given ? spec.given->latest : LiveSettingsOf(spec));
}

Differences Compare(const TableSpec& actual, const TableSpec& wanted,
                    const chainring::TableOptions& options) {
  Differences found;
  if (options.dim) Note(found.fixed, "dim ", actual.dim, wanted.dim);
  if (options.dtype) Note(found.fixed, "dtype ", DtypeName(actual.dtype), DtypeName(wanted.dtype));
  if (options.dense_size) Note(found.fixed, "", DescribeKeys(actual), DescribeKeys(wanted));
  if (options.updater) {
    Note(found.fixed, "updater ", actual.updater.name, wanted.updater.name);
    for (const auto& [name, value] : options.updater->settings) {
      if (actual.updater.name != wanted.updater.name) break;
      // A plugin's defaults are not in the map.
      const auto stored = actual.updater.settings.find(name);
      Note(name == "lr" ? found.changeable : found.fixed, name + " ",
           stored == actual.updater.settings.end() ? "unset" : fmt::to_string(stored->second),
           fmt::to_string(value));
    }
  }
  if (options.initializer) {
    Note(found.fixed, "initializer ", Describe(actual.initializer), Describe(wanted.initializer));
  }
  if (options.seed) Note(found.fixed, "seed ", actual.seed, wanted.seed);
  if (options.filters) {
    Note(found.fixed, "filters ", Describe(actual.filters), Describe(wanted.filters));
  }
  if (options.retention && actual.retention != wanted.retention) {
    // A retention erases rows for good, so opening a table never changes it.
    const bool repeated = WasGiven(actual, wanted.retention);
    Note(repeated ? found.changeable : found.fixed, "retention ", Describe(actual.retention),
         Describe(wanted.retention));
    if (!repeated)
      found.fixed += " (configuring the table, as `chainring table set` does, changes that)";
  }
  if (options.delay) {
    const bool fixed = actual.mode == Mode::kSequential || wanted.mode == Mode::kSequential;
    Note(fixed ? found.fixed : found.changeable, "delay ", DescribeDelay(actual),
         DescribeDelay(wanted));
  }
  return found;
}

}  // namespace cr::worker
