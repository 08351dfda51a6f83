// Streams and copies of the double. No copy to or from a device has happened when its call returns.
#include <algorithm>
#include <cstring>
#include <optional>

#include "state.hpp"

namespace cuda_double {
namespace {

CUstream add_stream(bool blocking) {
  auto stream = std::make_unique<CUstream_st>();
  stream->context = current_context();
  stream->blocking = blocking;
  CUstream handle = stream.get();
  state().streams[handle] = std::move(stream);
  return handle;
}

bool is_special(CUstream stream) {
  return stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

CUresult on_stream(const char* function, CUstream handle,
                   const std::function<CUresult(CUstream)>& body) {
  return call(function, is_special(handle) ? Needs::context : Needs::init, [&] {
    CUstream stream = resolve(handle);
    return stream == nullptr ? CUDA_ERROR_INVALID_HANDLE : body(stream);
  });
}

// Bytes that lie together in the double's own mapping, and what keeps them there.
struct Run {
  std::byte* bytes;
  std::size_t size;
  std::shared_ptr<Storage> storage;
};

// A copy takes host memory that lies within one page-locked range, or outside them all.
bool is_one_kind_of_host_memory(CUdeviceptr address, std::size_t size) {
  return std::ranges::none_of(state().host_ranges, [&](const auto& entry) {
    const CUdeviceptr end = entry.first + entry.second.size;
    return entry.first < address + size && address < end &&
           (address < entry.first || end < address + size);
  });
}

// The run that starts at `address`, if a copy of `size` bytes by that device may use it.
std::optional<Run> run_at(CUdeviceptr address, std::size_t size, int rights, int device) {
  const Region* region = region_at(address);
  if (region == nullptr) {
    if (address == 0 || is_device_address(address) || !is_one_kind_of_host_memory(address, size)) {
      return std::nullopt;
    }
    return Run{reinterpret_cast<std::byte*>(address), size, nullptr};
  }
  const std::size_t offset = address - region->base;
  const std::size_t left = region->size - offset;
  const bool allowed =
      region->kind == Kind::virtual_mapping
          ? (region->access.at(static_cast<std::size_t>(device)) & rights) == rights
          : size <= left &&
                (region->kind != Kind::stream_ordered || region->storage->device() == device);
  if (!allowed) {
    return std::nullopt;
  }
  return Run{region->storage->bytes() + offset, std::min(size, left), region->storage};
}

CUresult enqueue_copy(CUdeviceptr to, CUdeviceptr from, std::size_t size, CUstream stream) {
  const int device = stream->context->device;
  std::vector<std::pair<Run, Run>> steps;
  for (std::size_t done = 0; done < size;) {
    const auto target = run_at(to + done, size - done, CU_MEM_ACCESS_FLAGS_PROT_READWRITE, device);
    const auto source = run_at(from + done, size - done, CU_MEM_ACCESS_FLAGS_PROT_READ, device);
    if (!target || !source) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    steps.emplace_back(*target, *source);
    done += std::min(target->size, source->size);
  }
  enqueue(stream, [steps = std::move(steps)] {
    for (const auto& [target, source] : steps) {
      std::memcpy(target.bytes, source.bytes, std::min(target.size, source.size));
    }
  });
  return CUDA_SUCCESS;
}

}  // namespace

CUstream resolve(CUstream stream) {
  if (!is_special(stream)) {
    return state().streams.contains(stream) ? stream : nullptr;
  }
  CUcontext context = current_context();
  if (context == nullptr || context->id == 0) {
    return nullptr;
  }
  CUstream& special = stream == CU_STREAM_PER_THREAD
                          ? context->thread_streams[std::this_thread::get_id()]
                          : context->legacy_stream;
  if (special == nullptr) {
    special = add_stream(true);
  }
  return special;
}

void enqueue(CUstream stream, std::function<void()> work) {
  CUstream legacy = stream->context->legacy_stream;
  for (const auto& [other, unused] : state().streams) {
    const bool take_turns = other != stream && other->context == stream->context &&
                            other->blocking && stream->blocking &&
                            (other == legacy || stream == legacy);
    if (take_turns && !other->queue->idle()) {
      stream->queue->push(other->queue->barrier());
    }
  }
  stream->queue->push(std::move(work));
}

}  // namespace cuda_double

using namespace cuda_double;

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return call(__func__, Needs::context, [&] {
    *stream = add_stream((flags & CU_STREAM_NON_BLOCKING) == 0);
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return call(__func__, Needs::init, [&] {
    return state().streams.erase(stream) == 1 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
  });
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext* context) {
  return on_stream(__func__, handle, [&](CUstream stream) {
    *context = stream->context;
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamQuery(CUstream handle) {
  return on_stream(__func__, handle, [](CUstream stream) {
    return stream->queue->idle() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  std::function<void()> wait = [] {};
  const CUresult result = on_stream(__func__, handle, [&](CUstream stream) {
    wait = stream->queue->barrier();
    return CUDA_SUCCESS;
  });
  wait();
  return result;
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void* argument) {
  return on_stream(__func__, handle, [&](CUstream stream) {
    enqueue(stream, [=] { function(argument); });
    return CUDA_SUCCESS;
  });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream handle) {
  return on_stream(__func__, handle,
                   [&](CUstream stream) { return enqueue_copy(to, from, size, stream); });
}
