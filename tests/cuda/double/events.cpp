// Events of the double. They are pending until their stream gets to them; if its process dies
// first, they are pending for ever.
#include <sys/stat.h>

#include <atomic>
#include <chrono>
#include <cstring>

#include "state.hpp"

namespace cuda_double {
namespace {

// In a file of the card. Records are numbered, because a wait is for the latest at its call.
struct Timeline {
  std::atomic<std::uint64_t> recorded;
  std::atomic<bool> destroyed;
  std::array<std::atomic<std::uint64_t>, 256> reached;

  std::atomic<std::uint64_t>& mark(std::uint64_t record) {
    return reached.at(record % reached.size());
  }
  bool complete(std::uint64_t record) { return mark(record) >= record; }
};

struct EventHandle {
  FileName file;
  std::uint64_t process;
  dev_t shm;
};

// LMCache's authors found that a handle opens only where /dev/shm is the same.
dev_t shm_device() {
  struct stat folder {};
  stat("/dev/shm", &folder);
  return folder.st_dev;
}

Timeline& timeline_in(const Storage& file) { return *reinterpret_cast<Timeline*>(file.bytes()); }

CUevent add_event(std::shared_ptr<Storage> file) {
  auto event = std::make_unique<CUevent_st>();
  event->context = current_context();
  event->file = std::move(file);
  CUevent handle = event.get();
  state().events[handle] = std::move(event);
  return handle;
}

CUresult on_event(const char* function, CUevent event, const std::function<CUresult()>& body) {
  return call(function, Needs::init, [&] {
    if (!state().events.contains(event)) {
      stop("an event was used after it, or its context, was destroyed");
    }
    if (timeline_in(*event->file).destroyed) {
      stop("using an imported event after the exporter destroyed it is undefined");
    }
    return body();
  });
}

}  // namespace
}  // namespace cuda_double

using namespace cuda_double;

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return call(__func__, Needs::context, [&] {
    const bool interprocess = (flags & CU_EVENT_INTERPROCESS) != 0;
    if (interprocess && (flags & CU_EVENT_DISABLE_TIMING) == 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    *event = add_event(create_event_file(sizeof(Timeline)));
    (*event)->interprocess = interprocess;
    return CUDA_SUCCESS;
  });
}

CUresult cuEventDestroy(CUevent event) {
  return call(__func__, Needs::init, [&] {
    if (!state().events.contains(event)) {
      stop("an event was destroyed twice, or after its context");
    }
    if (!event->imported) {
      timeline_in(*event->file).destroyed = true;
    }
    state().events.erase(event);
    return CUDA_SUCCESS;
  });
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
  return on_event(__func__, event, [&] {
    CUstream stream = resolve(handle);
    if (stream == nullptr || stream->context != event->context) {
      return CUDA_ERROR_INVALID_HANDLE;
    }
    const std::uint64_t record = ++timeline_in(*event->file).recorded;
    enqueue(stream, [file = event->file, record] { timeline_in(*file).mark(record) = record; });
    return CUDA_SUCCESS;
  });
}

CUresult cuEventQuery(CUevent event) {
  return on_event(__func__, event, [&] {
    Timeline& timeline = timeline_in(*event->file);
    return timeline.complete(timeline.recorded) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned flags) {
  return on_event(__func__, event, [&] {
    CUstream stream = resolve(handle);
    if (stream == nullptr || flags != 0) {
      return CUDA_ERROR_INVALID_HANDLE;
    }
    enqueue(stream, [file = event->file, record = timeline_in(*event->file).recorded.load()] {
      while (!timeline_in(*file).complete(record)) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
    });
    return CUDA_SUCCESS;
  });
}

CUresult cuIpcGetEventHandle(CUipcEventHandle* handle, CUevent event) {
  return on_event(__func__, event, [&] {
    if (!event->interprocess) {
      return CUDA_ERROR_INVALID_HANDLE;
    }
    const EventHandle made = {event->file->name(), state().process, shm_device()};
    *handle = {};
    std::memcpy(handle->reserved, &made, sizeof made);
    return CUDA_SUCCESS;
  });
}

CUresult cuIpcOpenEventHandle(CUevent* event, CUipcEventHandle handle) {
  return call(__func__, Needs::context, [&] {
    EventHandle wanted = {};
    std::memcpy(&wanted, handle.reserved, sizeof wanted);
    wanted.file.back() = '\0';
    if (wanted.process == state().process) {
      return CUDA_ERROR_INVALID_CONTEXT;
    }
    auto file = wanted.file[0] == 'e' ? open_by_name(wanted.file) : nullptr;
    if (file == nullptr || wanted.shm != shm_device()) {
      return CUDA_ERROR_INVALID_HANDLE;
    }
    *event = add_event(std::move(file));
    (*event)->imported = true;
    return CUDA_SUCCESS;
  });
}
