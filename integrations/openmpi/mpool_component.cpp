// mca_mpool_pinyard.so: serves MPI_Alloc_mem from one growing pool for each text of hints. What it
// declines or cannot serve, Open MPI takes from its own pools or from malloc.
#include "mpool_module.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <string>

#include <pinyard/detail/hints.hpp>

extern "C" [[gnu::visibility("default")]] mca_mpool_base_component_t mca_mpool_pinyard_component;

namespace pinyard::openmpi {
namespace {

constexpr std::size_t max_kinds_of_pool = 256;

struct MpoolParameters {
  int priority = 100;
  const char* hints = "";
  bool print_stats = false;
};

constinit MpoolParameters parameters;

// "mpool=NAME" is Open MPI's own hint for choosing a component. Empty if it names another.
std::optional<std::string> hints_for_pinyard(std::string_view text) {
  std::string ours;
  while (!text.empty()) {
    const std::string_view hint = text.substr(0, text.find(','));
    text.remove_prefix(std::min(hint.size() + 1, text.size()));
    std::string bare{hint};
    std::erase(bare, ' ');
    if (bare == "mpool=pinyard") continue;
    if (bare.starts_with("mpool=")) return std::nullopt;
    ours.append(hint).append(",");
  }
  return ours;
}

// Null if the hints are for another component, or make no sense.
std::unique_ptr<Mpool> make_mpool(std::string_view text) {
  const std::optional<std::string> hints = hints_for_pinyard(text);
  if (!hints) return nullptr;
  Result<PoolOptions> options = detail::parse_hints(*hints);
  if (options && !options->path.empty()) {
    options = Error::literal(Errc::unsupported, "one path cannot serve every rank, or grow");
  }
  if (options) {
    return std::make_unique<Mpool>(mca_mpool_pinyard_component, text, *options,
                                   parameters.print_stats);
  }
  report("mpool_hints left to Open MPI", options.error());
  return nullptr;
}

struct Mpools {
  std::mutex mutex;
  std::map<std::string, std::unique_ptr<Mpool>, std::less<>> by_hints;  // refusals too
};

// Never destroyed: other threads may use their blocks during exit.
Mpools& mpools() {
  static Mpools* all = nullptr;
  static std::once_flag once;  // a static's guard could stay locked in a forked child
  std::call_once(once, [] { all = new Mpools; });
  return *all;
}

// Each request starts with a query, so the last answers are kept where no lock is needed.
constinit std::atomic<Mpool*> mpool_without_hints{nullptr};
constinit std::atomic<Mpool*> last_hinted_mpool{nullptr};

[[gnu::noinline]] Mpool* look_up(std::string_view hints) noexcept try {
  Mpools& all = mpools();
  const std::lock_guard lock{all.mutex};
  auto found = all.by_hints.find(hints);
  if (found == all.by_hints.end()) {
    if (all.by_hints.size() == max_kinds_of_pool) return nullptr;
    found = all.by_hints.emplace(hints, make_mpool(hints)).first;
  }
  return found->second.get();
} catch (const std::bad_alloc&) {
  return nullptr;
}

int query(const char* hints, int* priority, mca_mpool_base_module_t** module) noexcept {
  const bool hinted = hints != nullptr && *hints != '\0';
  std::atomic<Mpool*>& last = hinted ? last_hinted_mpool : mpool_without_hints;
  Mpool* mpool = last.load(std::memory_order_acquire);  // pairs with the store below
  if (mpool == nullptr || (hinted && std::strcmp(hints, mpool->hints().c_str()) != 0)) {
    if (!hinted) hints = parameters.hints != nullptr ? parameters.hints : "";
    mpool = look_up(hints);
    if (mpool == nullptr) return OPAL_ERR_NOT_FOUND;
    last.store(mpool, std::memory_order_release);
  }
  if (priority != nullptr) *priority = parameters.priority;
  if (module != nullptr) *module = mpool;
  return OPAL_SUCCESS;
}

int close_component() noexcept try {
  Mpools& all = mpools();
  const std::lock_guard lock{all.mutex};
  for (const auto& [hints, mpool] : all.by_hints) {
    if (mpool != nullptr && parameters.print_stats) mpool->print_stats();
  }
  mpool_without_hints.store(nullptr);  // a later session may have other parameters
  return OPAL_SUCCESS;
} catch (const std::bad_alloc&) {
  return OPAL_ERR_OUT_OF_RESOURCE;
}

int register_parameters() {
  parameters = {};
  const mca_base_component_t& self = mca_mpool_pinyard_component.mpool_version;
  add_parameter(self, "priority", "Above 50, pinyard is preferred to Open MPI's own pools",
                MCA_BASE_VAR_TYPE_INT, &parameters.priority);
  add_parameter(self, "hints", "The hints for a request that has none, such as page_size=2M",
                MCA_BASE_VAR_TYPE_STRING, &parameters.hints);
  add_parameter(self, "print_stats", "Print the counters of each kind of pool at the end",
                MCA_BASE_VAR_TYPE_BOOL, &parameters.print_stats);
  return OPAL_SUCCESS;
}

}  // namespace
}  // namespace pinyard::openmpi

#if OPAL_MAJOR_VERSION >= 5
#define PINYARD_MPOOL_VERSION MCA_MPOOL_BASE_VERSION_3_1_0
#else
#define PINYARD_MPOOL_VERSION MCA_MPOOL_BASE_VERSION_3_0_0
#endif

mca_mpool_base_component_t mca_mpool_pinyard_component{
    .mpool_version = pinyard::openmpi::named({PINYARD_MPOOL_VERSION}, "pinyard",
                                             pinyard::openmpi::register_parameters,
                                             pinyard::openmpi::close_component),
    .mpool_data = {.param_field = MCA_BASE_METADATA_PARAM_NONE},
    .mpool_query = pinyard::openmpi::query,
};
