// Questions that cuda.h does not answer. The double's answers are guesses or users' reports; a real
// driver's should replace them, here and there.
#include <cstdio>
#include <stdexcept>
#include <thread>
#include <vector>

#include "base/range.hpp"
#include "cuda/check/check.hpp"
#include "cuda/owner.hpp"

namespace pinyard::test {
namespace {

constexpr long long not_askable = -1;

CUresult try_open(const RawExport& raw, CUdeviceptr& address) {
  return cuIpcOpenMemHandle(&address, raw.handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

CUresult try_open(const RawExport& raw) {
  CUdeviceptr address = 0;
  return try_open(raw, address);
}

void free_in(Owner& owner, const RawExport& raw) {
  owner.run([=](OwnerSide&) { release(raw.buffer); });
}

long long open_over_stale(Owner& owner, std::size_t old_size, std::size_t new_size) {
  const RawExport old = owner.export_raw(old_size);
  CU(try_open(old));
  free_in(owner, old);
  const RawExport fresh = owner.export_raw(new_size);
  if (!Range::of(fresh.buffer).overlaps(Range::of(old.buffer))) return not_askable;
  return try_open(fresh);
}

unsigned long long id_at(CUdeviceptr address) {
  unsigned long long id = 0;
  CU(cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address));
  return id;
}

CUresult make_synchronous(Buffer buffer) {
  const unsigned on = 1;
  return cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, buffer.address());
}

long long has_attribute(Buffer buffer, CUpointer_attribute attribute) {
  unsigned long long value = 0;
  void* place = &value;
  CU(cuPointerGetAttributes(1, &attribute, &place, buffer.address()));
  return value != 0 ? 1 : 0;
}

CUresult try_copy(Buffer to, Buffer from) {
  const CUresult code = cuMemcpyAsync(to.address(), from.address(), from.size(), nullptr);
  return code != CUDA_SUCCESS ? code : cuStreamSynchronize(nullptr);
}

long long copy_partly_locked(std::size_t locked_at) {
  std::vector<std::byte> host(MiB);
  CU(cuMemHostRegister(&host[locked_at], MiB / 2, 0));
  return try_copy(allocate(MiB), host);
}

long long copy_from_other_gpu(Buffer (*make)()) {
  if (gpu_count() < 2) return not_askable;
  const Buffer source = make();
  use_gpu(1);
  return try_copy(allocate(source.size()), source);
}

// The work does not touch the import, so either answer is safe to get.
long long close_waits_for_work(Owner& owner) {
  CUdeviceptr address = 0;
  CU(try_open(owner.export_raw(4 * MiB), address));
  const PendingFill pending{allocate(MiB), 1};
  std::atomic<bool> closed{false};
  std::atomic<bool> finishing{false};
  std::thread finisher{[&] {
    for (int naps = 0; naps < 500 && !closed; ++naps) {
      std::this_thread::sleep_for(std::chrono::milliseconds{10});
    }
    finishing = true;
    pending.finish();
  }};
  const CUresult code = cuIpcCloseMemHandle(address);
  const bool waited = finishing;
  closed = true;
  finisher.join();
  CU(code);
  return waited ? 1 : 0;
}

struct Probe {
  const char* question;
  long long assumed;
  long long (*ask)(Owner&);
};

constexpr Probe probes[] = {
    {"open over a stale import of the same size", CUDA_ERROR_ALREADY_MAPPED,
     [](Owner& owner) { return open_over_stale(owner, 4 * MiB, 4 * MiB); }},
    {"open over a smaller stale import", CUDA_ERROR_ALREADY_MAPPED,
     [](Owner& owner) { return open_over_stale(owner, 4 * MiB, 8 * MiB); }},
    {"open inside a larger stale import", CUDA_ERROR_ALREADY_MAPPED,
     [](Owner& owner) { return open_over_stale(owner, 8 * MiB, 4 * MiB); }},
    {"open over a stale import of 512 bytes", CUDA_ERROR_ALREADY_MAPPED,
     [](Owner& owner) { return open_over_stale(owner, 512, 512); }},
    {"open two live allocations of 512 bytes", CUDA_SUCCESS,
     [](Owner& owner) -> long long {
       CU(try_open(owner.export_raw(512)));
       return try_open(owner.export_raw(512));
     }},
    {"open after the exporter's free", CUDA_ERROR_INVALID_HANDLE,
     [](Owner& owner) -> long long {
       const RawExport raw = owner.export_raw(4 * MiB);
       free_in(owner, raw);
       return try_open(raw);
     }},
    {"open after the exporter's exit", CUDA_ERROR_INVALID_HANDLE,
     [](Owner& owner) -> long long {
       const RawExport raw = owner.export_raw(4 * MiB);
       owner.kill();
       return try_open(raw);
     }},
    {"close twice", CUDA_ERROR_INVALID_VALUE,
     [](Owner& owner) -> long long {
       CUdeviceptr address = 0;
       CU(try_open(owner.export_raw(4 * MiB), address));
       CU(cuIpcCloseMemHandle(address));
       return cuIpcCloseMemHandle(address);
     }},
    {"export managed memory", CUDA_ERROR_INVALID_VALUE,
     [](Owner&) -> long long {
       CUipcMemHandle handle;
       return cuIpcGetMemHandle(&handle, allocate_managed(MiB).address());
     }},
    {"open one's own memory handle", CUDA_ERROR_INVALID_CONTEXT,
     [](Owner&) -> long long {
       RawExport own{allocate(4 * MiB)};
       CU(cuIpcGetMemHandle(&own.handle, own.buffer.address()));
       return try_open(own);
     }},
    {"open one's own event handle", CUDA_ERROR_INVALID_CONTEXT,
     [](Owner&) -> long long {
       CUevent event = nullptr;
       CUipcEventHandle handle;
       CU(cuEventCreate(&event, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING));
       CU(cuIpcGetEventHandle(&handle, event));
       return cuIpcOpenEventHandle(&event, handle);
     }},
    {"a new cuMemMap at an old address has a new buffer id", 1,
     [](Owner&) -> long long {
       const CUdeviceptr address = allocate_virtual(1).address();
       const auto before = id_at(address);
       unmap_segment(address);
       map_segment(address);
       return id_at(address) != before ? 1 : 0;
     }},
    {"a reset keeps the primary context's handle and changes its id", 1,
     [](Owner&) -> long long {
       CUcontext context = current_context();
       unsigned long long before = 0;
       unsigned long long after = 0;
       CU(cuCtxGetId(context, &before));
       CU(cuDevicePrimaryCtxReset(0));
       CU(cuCtxGetId(use_gpu(), &after));
       return current_context() == context && after != before ? 1 : 0;
     }},
    {"closing an import waits for running work", 0, close_waits_for_work},
    {"cuMemAlloc's memory is legacy-IPC-capable", 1,
     [](Owner&) {
       return has_attribute(allocate(MiB), CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE);
     }},
    {"virtual memory has a context", 0,
     [](Owner&) { return has_attribute(allocate_virtual(1), CU_POINTER_ATTRIBUTE_CONTEXT); }},
    {"an import has a context", 1,
     [](Owner& owner) {
       CUdeviceptr address = 0;
       CU(try_open(owner.export_raw(4 * MiB), address));
       return has_attribute(gpu_buffer(address, 1), CU_POINTER_ATTRIBUTE_CONTEXT);
     }},
    {"SYNC_MEMOPS with no context current", CUDA_ERROR_INVALID_CONTEXT,
     [](Owner&) -> long long {
       const Buffer buffer = allocate(MiB);
       leave_context();
       return make_synchronous(buffer);
     }},
    {"SYNC_MEMOPS on virtual memory", CUDA_ERROR_NOT_SUPPORTED,
     [](Owner&) -> long long { return make_synchronous(allocate_virtual(1)); }},
    {"SYNC_MEMOPS on cuMemAllocAsync's memory", CUDA_ERROR_INVALID_VALUE,
     [](Owner&) -> long long { return make_synchronous(allocate_stream_ordered(MiB)); }},
    {"copy host memory whose first half is page-locked", CUDA_ERROR_INVALID_VALUE,
     [](Owner&) { return copy_partly_locked(0); }},
    {"copy host memory whose second half is page-locked", CUDA_ERROR_INVALID_VALUE,
     [](Owner&) { return copy_partly_locked(MiB / 2); }},
    {"copy virtual memory on a GPU without access", CUDA_ERROR_INVALID_VALUE,
     [](Owner&) { return copy_from_other_gpu([] { return allocate_virtual(1); }); }},
    {"copy cuMemAllocAsync's memory on another GPU", CUDA_ERROR_INVALID_VALUE,
     [](Owner&) { return copy_from_other_gpu([] { return allocate_stream_ordered(MiB); }); }},
    {"end a capture after another thread's cuMemHostUnregister",
     CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
     [](Owner&) -> long long {
       std::vector<std::byte> host(MiB);
       CU(cuMemHostRegister(host.data(), host.size(), 0));
       return capture_beside([&] {
         use_gpu();
         cuMemHostUnregister(host.data());
       });
     }},
};

}  // namespace

bool run_probes() {
  std::printf("\n%-64s %6s %6s\n", "probe (-1: no address was reused, or there is one GPU)",
              "driver", "double");
  bool consistent = true;
  for (const Probe& probe : probes) {
    const Card card;
    const bool answered = in_child([&] {
      Owner owner;
      use_gpu();
      const long long answer = probe.ask(owner);
      std::printf("%-64s %6lld %6lld%s\n", probe.question, answer, probe.assumed,
                  answer == probe.assumed ? "" : "  differs");
      if (on_double() && answer != probe.assumed) throw std::logic_error{"the table is wrong"};
    });
    if (!answered) std::printf("%-64s could not be asked\n", probe.question);
    consistent = consistent && answered;
  }
  return consistent;
}

}  // namespace pinyard::test
