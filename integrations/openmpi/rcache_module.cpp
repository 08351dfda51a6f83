#include "rcache_module.hpp"

#include <opal/mca/rcache/base/base.h>
#include <opal/util/output.h>

#include <algorithm>
#include <atomic>
#include <cinttypes>
#include <cstring>
#include <memory>
#include <new>
#include <string>

#include <pinyard/detail/untyped_cache.hpp>

namespace pinyard::openmpi {
namespace {

using Record = mca_rcache_base_registration_t;  // the first part of the transport's own record

static_assert(static_cast<int>(Access::local_write) == MCA_RCACHE_ACCESS_LOCAL_WRITE &&
                  static_cast<int>(Access::remote_read) == MCA_RCACHE_ACCESS_REMOTE_READ &&
                  static_cast<int>(Access::remote_write) == MCA_RCACHE_ACCESS_REMOTE_WRITE &&
                  static_cast<int>(Access::remote_atomic) == MCA_RCACHE_ACCESS_REMOTE_ATOMIC,
              "access bits pass unchanged");

constexpr std::size_t record_alignment = alignof(std::max_align_t);

// The flags that may change what register_mem does. They travel as the tag, so a registration
// serves only requests that agree in all of them. That includes the ordering, which the transport
// reads from the record's flags.
constexpr std::uint32_t transport_flags =
    MCA_RCACHE_FLAGS_SO_MEM | accelerator_memory | accelerator_register | MCA_RCACHE_FLAGS_RESV0 |
    MCA_RCACHE_FLAGS_RESV1 | MCA_RCACHE_FLAGS_RESV2 | MCA_RCACHE_FLAGS_RESV3;

AcquireOptions options_for(std::uint32_t flags) noexcept {
  AcquireOptions options{.tag = flags & (transport_flags | MCA_RCACHE_FLAGS_CACHE_BYPASS)};
  if ((flags & MCA_RCACHE_FLAGS_PERSIST) != 0) options.keep = Keep::persistent;
  if ((flags & MCA_RCACHE_FLAGS_CACHE_BYPASS) != 0) options.keep = Keep::bypass;
  return options;
}

int status_for(const Error& error) noexcept {
  if (error.native() < 0) return error.native();  // register_mem's own; an errno is positive
  switch (error.code()) {
    case Errc::invalid: return OPAL_ERR_BAD_PARAM;
    case Errc::exhausted: return OPAL_ERR_OUT_OF_RESOURCE;
    case Errc::unsupported: return OPAL_ERR_NOT_SUPPORTED;
    default: return OPAL_ERROR;
  }
}

// Keys are the transport's records, of sizeof_reg bytes each.
class Transport final : public detail::UntypedRegistrar {
 public:
  Transport(mca_rcache_base_module_t& module, const mca_rcache_base_resources_t& resources,
            const RegistrarLimits& own, RegisteredAllocations* allocations) noexcept
      : UntypedRegistrar{std::max(resources.sizeof_reg, sizeof(Record)), record_alignment, own},
        module_{&module},
        resources_{resources},
        allocations_{allocations} {
    // Otherwise the first OBJ_CONSTRUCT does it, with no barrier for a thread that pins meanwhile.
    opal_class_initialize(OBJ_CLASS(mca_rcache_base_registration_t));
  }

  Result<void> pin(const PinRequest& request, void* key) override {
    auto* record = static_cast<Record*>(std::memset(key, 0, key_size));
    OBJ_CONSTRUCT(record, mca_rcache_base_registration_t);
    record->rcache = module_;
    record->base = reinterpret_cast<unsigned char*>(request.range.address());
    record->bound = record->base + request.range.size() - 1;
    record->flags = request.tag;
    record->access_flags = static_cast<std::int32_t>(request.access);
    if ((request.tag & accelerator_memory) != 0) {
      if (const auto allocation = allocation_around(record->base)) {
        set_buffer_id(*record, allocation->id);
        if (allocations_ != nullptr) allocations_->add(*allocation);
      }
    }
    const int status =
        resources_.register_mem(resources_.reg_data, record->base, request.range.size(), record);
    if (status == OPAL_SUCCESS) return {};
    OBJ_DESTRUCT(record);
    return Error::literal(status == OPAL_ERR_OUT_OF_RESOURCE ? Errc::exhausted : Errc::system,
                          "the transport refused it", status);
  }

  const void* driver() const noexcept override { return &typeid(Transport); }

  void unpin(void* key) override {
    auto* record = static_cast<Record*>(key);
    resources_.deregister_mem(resources_.reg_data, record);
    OBJ_DESTRUCT(record);
  }

 private:
  mca_rcache_base_module_t* module_;
  mca_rcache_base_resources_t resources_;
  RegisteredAllocations* allocations_;  // null where the cache itself notices frees
};

struct Rcache : mca_rcache_base_module_t {
  bool evict_own() const noexcept { return cache.evict(1) != 0 || accelerator_cache.evict(1) != 0; }

  detail::UntypedCache cache;  // host memory, and what pinyard's own device drivers know
  // Other GPU memory. It keeps only whole allocations, whose buffer ids tell when they are freed.
  detail::UntypedCache accelerator_cache;
  RegisteredAllocations allocations;
  std::string name;
  bool print_stats = false;
  std::atomic<std::uint32_t> flags_in_use{0};  // of transport_flags; tells find where to look

  static Rcache& of(mca_rcache_base_module_t* module) noexcept {
    return *static_cast<Rcache*>(module);
  }
};

Record& record_in(detail::Entry& entry) noexcept {
  return *static_cast<Record*>(detail::payload_of(entry, record_alignment));
}

// Open MPI releases by the record alone, on any thread, so the hold becomes a counted one. Its
// own ref_count decides nothing, and is kept for those who look at it.
Record* hand_out(detail::Hold&& hold) noexcept {
  Record* record = &record_in(std::move(hold).into_reference());
  OPAL_THREAD_ADD_FETCH32(&record->ref_count, 1);
  return record;
}

int deregister_range(mca_rcache_base_module_t* /*module*/, Record* record) noexcept {
  if (record == nullptr) return OPAL_ERR_BAD_PARAM;
  OPAL_THREAD_ADD_FETCH32(&record->ref_count, -1);
  std::byte* entry =
      reinterpret_cast<std::byte*>(record) - detail::payload_offset(record_alignment);
  detail::drop_reference(*reinterpret_cast<detail::Entry*>(entry));
  return OPAL_SUCCESS;
}

std::optional<AcceleratorAllocation> cacheable_allocation(void* address, std::size_t size,
                                                          std::uint32_t flags) noexcept {
  if ((flags & (accelerator_memory | MCA_RCACHE_FLAGS_CACHE_BYPASS)) != accelerator_memory)
    return {};
  const auto allocation = allocation_around(address);
  if (!allocation) return {};
  const std::size_t offset =
      reinterpret_cast<std::uintptr_t>(address) - allocation->range.address();
  return allocation->range.slice(offset, size) ? allocation : std::nullopt;
}

// False, and the registration is dropped, if it was made for an earlier allocation there.
bool confirm(Rcache& self, detail::Hold& hold, const AcceleratorAllocation& allocation) noexcept {
  if (buffer_id(record_in(hold.entry())) == allocation.id) return true;
  self.accelerator_cache.invalidate(allocation.range);
  hold.reset();
  return false;
}

Result<detail::Hold> acquire_allocation(Rcache& self, const AcceleratorAllocation& allocation,
                                        std::uint32_t flags, Access access) {
  for (int tries_left = 2; tries_left > 0; --tries_left) {
    auto hold = self.accelerator_cache.acquire(allocation.range, access, options_for(flags));
    for (const Buffer freed : self.allocations.take_freed())
      self.accelerator_cache.invalidate(freed);
    if (!hold || confirm(self, *hold, allocation)) return hold;
  }
  return Error::literal(Errc::invalid, "the GPU memory was freed while it was being registered");
}

// Nothing for GPU memory that no driver of pinyard's knows. No call tells when that is freed.
std::optional<Buffer> watchable(void* address, std::size_t size, std::uint32_t flags) noexcept {
  if ((flags & accelerator_memory) == 0) return Buffer{address, size};
  const Result<Buffer> buffer = Buffer::classify(address, size);
  if (!buffer || buffer->memory() == Memory::host) return {};
  return *buffer;
}

// An entry serves only requests with exactly its remote rights, and rcache_find names none.
detail::Hold find_any_rights(const detail::UntypedCache& cache, Buffer buffer,
                             std::uint32_t flags) noexcept {
  for (std::uint32_t remote = 0; remote <= MCA_RCACHE_ACCESS_ANY;
       remote += MCA_RCACHE_ACCESS_REMOTE_READ) {
    if (auto hold = cache.find(buffer, static_cast<Access>(remote), options_for(flags)))
      return hold;
  }
  return {};
}

detail::Hold find_with(Rcache& self, void* address, std::size_t size,
                       std::uint32_t flags) noexcept {
  if (const auto allocation = cacheable_allocation(address, size, flags)) {
    auto hold = find_any_rights(self.accelerator_cache, allocation->range, flags);
    if (hold) confirm(self, hold, *allocation);
    return hold;
  }
  const std::optional<Buffer> buffer = watchable(address, size, flags);
  return buffer ? find_any_rights(self.cache, *buffer, flags) : detail::Hold{};
}

Result<detail::Hold> acquire(Rcache& self, void* address, std::size_t size, std::uint32_t flags,
                             Access access) noexcept try {
  if ((flags & MCA_RCACHE_FLAGS_INVALID) != 0) {
    return Error::literal(Errc::invalid, "MCA_RCACHE_FLAGS_INVALID is not for callers");
  }
  if ((flags & transport_flags & ~self.flags_in_use.load(std::memory_order_relaxed)) != 0) {
    self.flags_in_use.fetch_or(flags & transport_flags, std::memory_order_relaxed);
  }
  if (const auto allocation = cacheable_allocation(address, size, flags)) {
    return acquire_allocation(self, *allocation, flags, access);
  }
  AcquireOptions options = options_for(flags);
  if (const std::optional<Buffer> buffer = watchable(address, size, flags)) {
    return self.cache.acquire(*buffer, access, options);
  }
  options.keep = Keep::bypass;
  const Buffer unknown{Memory::mmio, reinterpret_cast<std::uintptr_t>(address), size};
  return self.accelerator_cache.acquire(unknown, access, options);
} catch (const std::bad_alloc&) {
  return Error::literal(Errc::exhausted, "out of memory");
}

[[gnu::noinline]] int register_slowly(Rcache& self, void* address, std::size_t size,
                                      std::uint32_t flags, Access access, Record** out) noexcept {
  *out = nullptr;
  // An empty range stands for the page that it lies in.
  Result<detail::Hold> hold = acquire(self, address, std::max<std::size_t>(size, 1), flags, access);
  if (!hold) {
    opal_output_verbose(MCA_BASE_VERBOSE_WARN, opal_rcache_base_framework.framework_output,
                        "pinyard: %s", hold.error().message().data());
    return status_for(hold.error());
  }
  *out = hand_out(*std::move(hold));
  if ((flags & MCA_RCACHE_FLAGS_PERSIST) != 0) {
    __atomic_fetch_or(&(*out)->flags, MCA_RCACHE_FLAGS_PERSIST, __ATOMIC_RELAXED);
  }
  return OPAL_SUCCESS;
}

int register_range(mca_rcache_base_module_t* module, void* address, std::size_t size,
                   std::uint32_t flags, std::int32_t access_flags, Record** out) noexcept {
  Rcache& self = Rcache::of(module);
  const auto access = static_cast<Access>(access_flags);
  if (flags == 0) [[likely]] {
    if (detail::Hold hold = self.cache.try_hit({address, size}, access, {})) [[likely]] {
      *out = hand_out(std::move(hold));
      return OPAL_SUCCESS;
    }
  }
  return register_slowly(self, address, size, flags, access, out);
}

// Any registration will do, so each combination of the flags in use is tried. To find nothing is
// a success.
int find_range(mca_rcache_base_module_t* module, void* address, std::size_t size,
               Record** out) noexcept {
  Rcache& self = Rcache::of(module);
  const std::uint32_t in_use = self.flags_in_use.load(std::memory_order_relaxed);
  *out = nullptr;
  size = std::max<std::size_t>(size, 1);
  std::uint32_t flags = 0;
  do {
    if (detail::Hold hold = find_with(self, address, size, flags)) *out = hand_out(std::move(hold));
    flags = (flags - in_use) & in_use;
  } while (*out == nullptr && flags != 0);
  return OPAL_SUCCESS;
}

// Open MPI calls this from its memory hooks, where malloc's lock may be held. It ends the process
// on any failure, so a range that is still held just goes at its release.
int invalidate_range(mca_rcache_base_module_t* /*module*/, void* address,
                     std::size_t size) noexcept {
  pages_lost(address, size);
  return OPAL_SUCCESS;
}

// Modules of one name draw on one resource, so a namesake's idle entry helps as much as our own.
bool evict_one(mca_rcache_base_module_t* module) noexcept {
  Rcache& self = Rcache::of(module);
  if (self.evict_own()) return true;
  if (self.name.empty()) return false;
  mca_rcache_base_selected_module_t* other = nullptr;
  OPAL_LIST_FOREACH(other, &mca_rcache_base_modules, mca_rcache_base_selected_module_t) {
    if (other->rcache_module->rcache_component != self.rcache_component) continue;
    Rcache& sibling = Rcache::of(other->rcache_module);
    if (sibling.name == self.name && sibling.evict_own()) return true;
  }
  return false;
}

void print_statistics(const Rcache& self) noexcept {
  const CacheStats host = self.cache.stats();
  const CacheStats gpu = self.accelerator_cache.stats();
  opal_output(0,
              "pinyard rcache %s: hits=%" PRIu64 " misses=%" PRIu64 " unwatched=%" PRIu64
              " evictions=%" PRIu64 " invalidations=%" PRIu64,
              self.name.c_str(), host.hits + gpu.hits, host.misses + gpu.misses, host.unwatched,
              host.evictions + gpu.evictions, host.invalidations + gpu.invalidations);
}

// What the transport still holds is never released, and so never calls it again.
void finalize_rcache(mca_rcache_base_module_t* module) noexcept {
  const std::unique_ptr<Rcache> self{&Rcache::of(module)};
  if (self->print_stats) print_statistics(*self);
  static_cast<void>(self->cache.close());
  static_cast<void>(self->accelerator_cache.close());
  OBJ_DESTRUCT(&self->lock);
}

}  // namespace

Result<mca_rcache_base_module_t*> make_rcache(mca_rcache_base_component_t& component,
                                              const mca_rcache_base_resources_t& resources,
                                              const RcacheOptions& options) {
  if (resources.register_mem == nullptr || resources.deregister_mem == nullptr) {
    return Error::literal(Errc::invalid, "the transport gave no register_mem or deregister_mem");
  }
  auto self = std::make_unique<Rcache>();
  self->name = resources.cache_name != nullptr ? resources.cache_name : "";
  self->print_stats = options.print_stats;

  // Below MPI_THREAD_MULTIPLE a transport expects no call from a thread that it does not know.
  RegistrarLimits limits{.keep_idle = options.keep_idle,
                         .unpin_in_background = opal_using_threads()};
  Result<detail::UntypedCache> cache =
      detail::UntypedCache::create(std::make_unique<Transport>(*self, resources, limits, nullptr),
                                   {.name = self->name, .watch = options.watch});
  if (!cache) return cache.error();
  self->cache = *std::move(cache);
  limits.exclusive = true;  // so that no entry is wider than its allocation
  // The default limit of bytes is for host memory.
  cache = detail::UntypedCache::create(
      std::make_unique<Transport>(*self, resources, limits, &self->allocations),
      {.name = self->name, .max_bytes = SIZE_MAX, .watch = Watch::manual});
  if (!cache) return cache.error();
  self->accelerator_cache = *std::move(cache);

  self->rcache_component = &component;
  self->rcache_register = register_range;
  self->rcache_deregister = deregister_range;
  self->rcache_find = find_range;
  self->rcache_invalidate_range = invalidate_range;
  self->rcache_evict = evict_one;
  self->rcache_finalize = finalize_rcache;
  OBJ_CONSTRUCT(&self->lock, opal_recursive_mutex_t);
  return self.release();
}

}  // namespace pinyard::openmpi
