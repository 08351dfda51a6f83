// A double of the CUDA driver: what one process knows. It follows cuda.h and public reports, and
// proves nothing about hardware. Where cuda.h calls a use undefined, it stops the process or
// behaves as users have reported; `gpu-check` probes the cases that are guesses.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <thread>
#include <vector>

#include "card.hpp"
#include "control.hpp"
#include "queue.hpp"

// cuda.h leaves these three to the driver.
struct CUctx_st {
  int device = 0;
  bool primary = false;
  unsigned long long id = 0;  // 0: destroyed, or a primary context that is not active
  int retained = 0;
  unsigned flags = CU_CTX_SCHED_BLOCKING_SYNC;  // not 0, so that a test sees it kept
  CUstream legacy_stream = nullptr;
  std::map<std::thread::id, CUstream> thread_streams;
};

struct CUstream_st {
  CUcontext context = nullptr;
  bool blocking = true;  // takes turns with the legacy stream
  std::shared_ptr<cuda_double::Queue> queue = std::make_shared<cuda_double::Queue>();
};

struct CUevent_st {
  CUcontext context = nullptr;
  bool interprocess = false;
  bool imported = false;
  std::shared_ptr<cuda_double::Storage> file;
};

namespace cuda_double {

inline constexpr std::size_t granularity = std::size_t{2} << 20;

enum class Kind { plain, managed, stream_ordered, ipc_import, virtual_mapping };

// A range of addresses with memory behind it.
struct Region {
  Kind kind = Kind::plain;
  CUdeviceptr base = 0;
  std::size_t size = 0;
  std::shared_ptr<Storage> storage;
  CUcontext context = nullptr;
  unsigned long long id = 0;
  bool sync_memops = false;
  struct {
    std::uint64_t process = 0;
    CUdeviceptr base = 0;
    int opens = 0;
  } exporter;                                 // of an ipc_import
  CUmemGenericAllocationHandle handle = 0;    // of a virtual_mapping
  std::array<int, device_count> access = {};  // likewise: CUmemAccess_flags
};

// What a CUmemGenericAllocationHandle names.
struct Physical {
  std::shared_ptr<Storage> storage;
  unsigned handle_types = 0;
  int references = 1;  // handles and mappings
  bool imported = false;
};

struct HostRange {
  std::size_t size = 0;
  CUcontext context = nullptr;
};

enum class Capture { none, running, spoiled };

// Guarded by the lock that call() holds.
struct State {
  std::uint64_t process = 0;  // random, so it differs between pid namespaces too
  unsigned long long last_id = 0;
  bool peer_access = true;
  bool reports_legacy_ipc = true;
  Capture capture = Capture::none;
  std::array<CUctx_st, device_count> primaries;
  std::vector<std::unique_ptr<CUctx_st>> created_contexts;
  std::map<CUstream, std::unique_ptr<CUstream_st>> streams;
  std::map<CUevent, std::unique_ptr<CUevent_st>> events;
  std::map<CUdeviceptr, std::size_t> reservations;
  std::map<CUdeviceptr, Region> regions;
  std::map<CUmemGenericAllocationHandle, Physical> physicals;
  std::map<CUdeviceptr, HostRange> host_ranges;
};

State& state();

enum class Needs { nothing, init, context };

// Runs one entry point: counts it, fails it if a test asked, and checks what it needs.
CUresult call(const char* function, Needs needs, const std::function<CUresult()>& body);

// Whether this call is one that a running capture forbids; the capture has then failed.
bool spoils_capture(const char* function);

CUcontext current_context();
inline bool is_device(int ordinal) { return ordinal >= 0 && ordinal < device_count; }
inline bool can_reach(int from, int to) { return from == to || state().peer_access; }

// Device addresses fault when the CPU touches them. The lowest free one is always used next.
CUdeviceptr reserve_addresses(std::size_t size, std::size_t alignment);
bool is_device_address(CUdeviceptr address);
Region& add_region(Kind kind, CUdeviceptr base, std::shared_ptr<Storage> storage);
void remove_region(CUdeviceptr base);
Region* region_at(CUdeviceptr address);

// Null for a handle that is not a stream's. The special handles need a current context.
CUstream resolve(CUstream stream);
void enqueue(CUstream stream, std::function<void()> work);

// The entry of `ranges` that holds `address`, or end().
template <class Map, class SizeOf>
auto entry_around(Map& ranges, CUdeviceptr address, SizeOf size_of) {
  auto entry = ranges.upper_bound(address);
  if (entry == ranges.begin()) {
    return ranges.end();
  }
  --entry;
  return address - entry->first < size_of(entry->second) ? entry : ranges.end();
}

}  // namespace cuda_double
