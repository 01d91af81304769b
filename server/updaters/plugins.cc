#include "server/updaters/plugins.h"

#include <dlfcn.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>

#include <chainring/updater.h>

#include "core/base/limits.h"

namespace cr::server {
namespace {

using chainring::plugin::internal::Definition;

// A whole row has to fit a frame.
constexpr std::size_t kStateFloatsMax = 3 * std::size_t{kDimMax};
// A failure's message is replicated with its refusal.
constexpr std::size_t kMessageBytesMax = 400;

struct Loaded {
  void* library;
  Definition definition;
};

std::mutex mutex;

// Never destroyed, and entries never change, so what they hold may be used without the lock.
std::map<std::string, Loaded>& Registry() {
  static auto* const registry = new std::map<std::string, Loaded>;
  return *registry;
}

const Definition* Find(const std::string& name) {
  const std::lock_guard lock(mutex);
  const auto found = Registry().find(name);
  return found == Registry().end() ? nullptr : &found->second.definition;
}

// What the user's code threw, if anything.
template <typename Call>
std::optional<std::string> Thrown(Call call) {
  try {
    call();
    return std::nullopt;
  } catch (const std::exception& error) {
    return std::string(std::string_view(error.what()).substr(0, kMessageBytesMax));
  } catch (...) {
    return "it threw something that is no std::exception";
  }
}

Status Load(const std::string& file, std::vector<std::string>& names) {
  const auto refuse = [&](std::string_view why) {
    return Fail(Code::kInvalidArgument, "cannot load the plugin {}: {}", file, why);
  };
  // With no slash, dlopen would search the system's folders instead of this one.
  const std::string path = file.find('/') == std::string::npos ? "./" + file : file;
  const std::lock_guard lock(mutex);
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return refuse(dlerror());
  const auto define =
      reinterpret_cast<void (*)(std::vector<Definition>&)>(dlsym(library, "chainring_plugin_1"));
  if (define == nullptr) {
    return refuse("it has no CHAINRING_PLUGIN of version 1; build it with this release's header");
  }
  std::vector<Definition> definitions;
  if (const auto thrown = Thrown([&] { define(definitions); })) return refuse(*thrown);
  for (const Definition& definition : definitions) {
    const std::string& name = definition.name;
    if (const Status named = CheckName("updater's", name); !named.ok()) {
      return refuse(MessageOf(named));
    }
    if (IsBuiltIn({name}) ||
        Registry().try_emplace(name, Loaded{library, definition}).first->second.library !=
            library) {
      return refuse(fmt::format("there already is an updater '{}'", name));
    }
    names.push_back(name);
  }
  return Ok();
}

class PluginUpdater final : public Updater {
 public:
  using Rule = std::function<void(const chainring::plugin::Batch&)>;

  PluginUpdater(std::string name, std::size_t dim, std::initializer_list<Field> state, Rule rule)
      : Updater(dim, state), name_(std::move(name)), rule_(std::move(rule)) {}

 private:
  bool Step(const Batch& batch, const float* values) const override {
    const chainring::plugin::Batch rows{batch.rows, dim(),           width() - dim(),
                                        values,     batch.fields[0], batch.fields[1]};
    if (const auto thrown = Thrown([&] { rule_(rows); })) {
      throw UpdaterFailure(fmt::format("the updater {} failed: {}", name_, *thrown));
    }
    return false;
  }

  const std::string name_;
  const Rule rule_;
};

chainring::plugin::Settings SettingsFor(const Definition& definition, const UpdaterSpec& spec) {
  chainring::plugin::Settings settings = definition.defaults;
  for (const auto& [name, value] : spec.settings) {
    if (settings.insert_or_assign(name, value).second) {
      std::string known;
      for (const auto& setting : definition.defaults) {
        known += (known.empty() ? "" : ", ") + setting.first;
      }
      throw std::invalid_argument(
          fmt::format("it has no setting '{}'; it has {}", name, known.empty() ? "none" : known));
    }
  }
  return settings;
}

}  // namespace

Result<std::vector<std::string>> LoadPlugins(const std::vector<std::string>& files) {
  std::vector<std::string> names;
  for (const std::string& file : files) CR_RETURN_IF_ERROR(Load(file, names));
  std::sort(names.begin(), names.end());
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

bool PluginLoaded(const std::string& updater) { return Find(updater) != nullptr; }

std::unique_ptr<Updater> CreatePluginUpdater(const UpdaterSpec& spec, std::size_t dim) {
  std::size_t state = 0;
  PluginUpdater::Rule rule;
  const std::optional<std::string> thrown = Thrown([&] {
    const Definition* definition = Find(spec.name);
    if (definition == nullptr) throw std::invalid_argument("this server has no --plugin with it");
    const std::size_t asked = definition->state_floats(dim);
    if (asked > kStateFloatsMax) {
      throw std::invalid_argument(
          fmt::format("it asks for {} floats of state a row, over {}", asked, kStateFloatsMax));
    }
    state = asked;
    rule = definition->create(SettingsFor(*definition, spec));
  });
  if (thrown) rule = [why = *thrown](const auto&) { throw std::invalid_argument(why); };
  using State = std::initializer_list<Field>;
  if (state == 0) return std::make_unique<PluginUpdater>(spec.name, dim, State{}, std::move(rule));
  return std::make_unique<PluginUpdater>(spec.name, dim, State{{state}}, std::move(rule));
}

}  // namespace cr::server
