// UCX's registration cache over a registrar that does nothing, for UCX 1.13 and 1.22 alike. It
// watches for unmapping, as it does inside UCX.
#pragma once

#include <atomic>
#include <climits>
#include <cstddef>
#include <stdexcept>

extern "C" {
#include <ucm/api/ucm.h>
#include <ucs/memory/rcache.h>
}

namespace bench {

class UcxRcache {
 public:
  static constexpr std::size_t unlimited = ULONG_MAX;  // 1.22 is fastest without limits

  explicit UcxRcache(std::size_t max_regions = unlimited) {
    ops_.mem_reg = [](void* self, ucs_rcache_t*, void*, ucs_rcache_region_t*, uint16_t) {
      // Not an atomic add, which would be charged to the peer; exact with one thread.
      auto& pins = static_cast<UcxRcache*>(self)->pins_;
      pins.store(pins.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
      return UCS_OK;
    };
    ops_.mem_dereg = [](void*, ucs_rcache_t*, ucs_rcache_region_t*) {};
    ops_.dump_region = [](void*, ucs_rcache_t*, ucs_rcache_region_t*, char* text, size_t) {
      *text = '\0';
    };
    ucs_rcache_params_t params{};
    params.region_struct_size = sizeof(ucs_rcache_region_t) + sizeof(void*);
    params.ucm_events = UCM_EVENT_VM_UNMAPPED;
    params.ucm_event_priority = 1000;
    params.ops = &ops_;
    params.context = this;
    params.max_regions = max_regions;
    params.max_size = params.max_unreleased = unlimited;
    complete(params, ops_);
    if (ucs_rcache_create(&params, "bench", nullptr, &cache_) != UCS_OK) {
      throw std::runtime_error("ucs_rcache_create failed");
    }
  }
  UcxRcache(const UcxRcache&) = delete;
  UcxRcache& operator=(const UcxRcache&) = delete;
  ~UcxRcache() { ucs_rcache_destroy(cache_); }

  ucs_rcache_region_t* get(void* address, std::size_t size) {
    ucs_rcache_region_t* region = nullptr;
    if (get_region<ucs_rcache_params_t>(address, size, &region) != UCS_OK) {
      throw std::runtime_error("ucs_rcache_get failed");
    }
    return region;
  }
  void put(ucs_rcache_region_t* region) { ucs_rcache_region_put(cache_, region); }

  std::size_t misses() const { return pins_.load(); }

 private:
  static constexpr std::size_t alignment = 4096;

  template <class Params>
  static constexpr bool aligns_at_creation = requires(Params params) {
    params.alignment;
  };

  template <class Params, class Ops>
  static void complete(Params& params, Ops& ops) {
    if constexpr (aligns_at_creation<Params>) {
      params.alignment = params.max_alignment = alignment;
    } else {
      ops.merge = [](void*, ucs_rcache_t*, void*, ucs_rcache_region_t*) {};
    }
  }

  template <class Params, class Region>
  ucs_status_t get_region(void* address, std::size_t size, Region** region) {
    if constexpr (aligns_at_creation<Params>) {
      return ucs_rcache_get(cache_, address, size, PROT_READ | PROT_WRITE, nullptr, region);
    } else {
      return ucs_rcache_get(cache_, address, size, alignment, PROT_READ | PROT_WRITE, nullptr,
                            region);
    }
  }

  ucs_rcache_ops_t ops_{};
  ucs_rcache_t* cache_ = nullptr;
  std::atomic<std::size_t> pins_{0};
};

}  // namespace bench
