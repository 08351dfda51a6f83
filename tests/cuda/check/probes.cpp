// Questions that cuda.h does not answer. The double's answers are guesses or users' reports; a real
// driver's should replace them, here and there.
#include <cstdio>
#include <stdexcept>

#include "base/range.hpp"
#include "cuda/check/check.hpp"
#include "cuda/owner.hpp"

namespace pinyard::test {
namespace {

constexpr long long address_not_reused = -1;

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
  if (!Range::of(fresh.buffer).overlaps(Range::of(old.buffer))) return address_not_reused;
  return try_open(fresh);
}

unsigned long long id_at(CUdeviceptr address) {
  unsigned long long id = 0;
  CU(cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address));
  return id;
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
};

}  // namespace

bool run_probes() {
  std::printf("\n%-64s %6s %6s\n", "probe (-1: the address was not reused)", "driver", "double");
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
