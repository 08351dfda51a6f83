// mca_mpool_pinyard.so: serves MPI_Alloc_mem from one growing pool for each text of hints. What it
// declines or cannot serve, Open MPI takes from its own pools or from malloc.
#include "component.hpp"

#include <opal/mca/mpool/mpool.h>
#include <opal/util/output.h>

#include <algorithm>
#include <atomic>
#include <cinttypes>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <string>

#include <pinyard/detail/hints.hpp>

#include "growing_pool.hpp"

extern "C" [[gnu::visibility("default")]] mca_mpool_base_component_t mca_mpool_pinyard_component;

namespace pinyard::openmpi {
namespace {

constexpr std::size_t max_kinds_of_pool = 256;

struct MpoolParameters {
  int priority = 100;
  const char* hints = "";
  std::size_t spare_bytes = std::size_t{256} << 20U;
  bool print_stats = false;
};

constinit MpoolParameters parameters;

struct Mpool : mca_mpool_base_module_t {
  Mpool(std::string_view text, const PoolOptions& options);

  // Open MPI falls back without a word, so the first failure is told.
  void* or_null(const Result<void*>& address) noexcept {
    if (!address && !complained.exchange(true)) {
      report("MPI_Alloc_mem falls back on malloc", address.error());
    }
    return address.value_or(nullptr);
  }

  std::string hints;
  GrowingPool pool;
  std::atomic<bool> complained{false};
};

void* allocate(mca_mpool_base_module_t* module, std::size_t size, std::size_t alignment,
               std::uint32_t /*flags*/) noexcept try {
  auto& self = *static_cast<Mpool*>(module);
  return self.or_null(self.pool.allocate(size, alignment));
} catch (const std::bad_alloc&) {
  return nullptr;
}

void* reallocate(mca_mpool_base_module_t* module, void* address, std::size_t size) noexcept try {
  if (address == nullptr) return allocate(module, size, 0, 0);
  return static_cast<Mpool*>(module)->pool.resize(address, size).value_or(nullptr);
} catch (const std::bad_alloc&) {
  return nullptr;
}

void release(mca_mpool_base_module_t* module, void* address) noexcept {
  if (address == nullptr) return;
  const Result<void> freed = static_cast<Mpool*>(module)->pool.free(address);
  if (!freed) report("cannot free a block", freed.error());
}

// Blocks that the program never freed stay usable after MPI_Finalize, as those of malloc do.
void finalize_mpool(mca_mpool_base_module_t* module) noexcept {
  static_cast<Mpool*>(module)->pool.trim();
}

Mpool::Mpool(std::string_view text, const PoolOptions& options)
    : mca_mpool_base_module_t{.mpool_component = &mca_mpool_pinyard_component,
                              .mpool_alloc = allocate,
                              .mpool_realloc = reallocate,
                              .mpool_free = release,
                              .mpool_finalize = finalize_mpool,
                              .flags = MCA_MPOOL_FLAGS_MPI_ALLOC_MEM,
                              .mpool_allocation_unit = 1,
                              .mpool_name =
                                  mca_mpool_pinyard_component.mpool_version.mca_component_name},
      hints{text},
      pool{options, parameters.spare_bytes} {}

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
  if (options) return std::make_unique<Mpool>(text, *options);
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

int query(const char* hints, int* priority, mca_mpool_base_module_t** module) noexcept try {
  if (hints == nullptr || *hints == '\0') hints = parameters.hints;
  const std::string_view text = hints != nullptr ? hints : "";
  Mpools& all = mpools();
  const std::lock_guard lock{all.mutex};
  auto found = all.by_hints.find(text);
  if (found == all.by_hints.end()) {
    if (all.by_hints.size() == max_kinds_of_pool) return OPAL_ERR_OUT_OF_RESOURCE;
    found = all.by_hints.emplace(text, make_mpool(text)).first;
  }
  if (found->second == nullptr) return OPAL_ERR_NOT_FOUND;
  if (priority != nullptr) *priority = parameters.priority;
  if (module != nullptr) *module = found->second.get();
  return OPAL_SUCCESS;
} catch (const std::bad_alloc&) {
  return OPAL_ERR_OUT_OF_RESOURCE;
}

void print_statistics(Mpool& mpool) noexcept {
  const GrowthStats stats = mpool.pool.stats();
  opal_output(0,
              "pinyard mpool \"%s\": allocations=%" PRIu64 " frees=%" PRIu64 " pools=%" PRIu64
              " trims=%" PRIu64,
              mpool.hints.c_str(), stats.allocations, stats.frees, stats.pools, stats.trims);
}

int close_component() noexcept try {
  Mpools& all = mpools();
  const std::lock_guard lock{all.mutex};
  for (const auto& [hints, mpool] : all.by_hints) {
    if (mpool == nullptr) continue;
    if (parameters.print_stats) print_statistics(*mpool);
    finalize_mpool(mpool.get());
  }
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
  add_parameter(self, "spare_bytes", "Freed memory beyond this much goes back to the system",
                MCA_BASE_VAR_TYPE_SIZE_T, &parameters.spare_bytes);
  add_parameter(self, "print_stats", "Print the counters of each kind of pool at the end",
                MCA_BASE_VAR_TYPE_BOOL, &parameters.print_stats);
  return OPAL_SUCCESS;
}

}  // namespace
}  // namespace pinyard::openmpi

mca_mpool_base_component_t mca_mpool_pinyard_component{
    .mpool_version = pinyard::openmpi::named({MCA_MPOOL_BASE_VERSION_3_0_0}, "pinyard",
                                             pinyard::openmpi::register_parameters,
                                             pinyard::openmpi::close_component),
    .mpool_data = {.param_field = MCA_BASE_METADATA_PARAM_NONE},
    .mpool_query = pinyard::openmpi::query,
};
