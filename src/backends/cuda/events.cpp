#include "backends/cuda/events.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <thread>

#include "base/lifetime.hpp"
#include "cache/handlers.hpp"
#include "os/fork.hpp"
#include "os/futex.hpp"

namespace pinyard::cuda {
namespace {

ShmFolder own_shm_folder() noexcept {
  struct stat folder {};
  ::stat("/dev/shm", &folder);
  return {folder.st_dev, folder.st_ino};
}

// The spare events of one context, oldest first.
struct SpareEvents {
  OwnEvent* first = nullptr;
  OwnEvent* last = nullptr;
};

class EventPool {
 public:
  // The context is current.
  Result<RecordedEvent> take(const Context& context) {
    const Lock lock{mutex_};
    SpareEvents& spare = spares_[context.id];
    // One that is still pending is left alone: a late borrower would wait for the wrong work.
    for (int tries = 0; tries < 2 && spare.first != nullptr; ++tries) {
      OwnEvent* event = std::exchange(spare.first, spare.first->next_spare);
      if (cu().cuEventQuery(event->event) == CUDA_SUCCESS) return RecordedEvent{event};
      append(spare, *event);
    }
    return create(context);
  }

  void give_back(OwnEvent& event) noexcept {
    const Lock lock{mutex_};
    append(spares_.find(event.context_id)->second, event);
  }

  Result<CUevent> find(std::uint64_t number) noexcept {
    const Lock lock{mutex_};
    if (number - 1 < events_.size()) return events_[number - 1].event;
    return Error::literal(Errc::corrupt, "this GPU handle names an event that does not exist");
  }

 private:
  static void append(SpareEvents& spare, OwnEvent& event) noexcept {
    event.next_spare = nullptr;
    (spare.first == nullptr ? spare.first : spare.last->next_spare) = &event;
    spare.last = &event;
  }

  Result<RecordedEvent> create(const Context& context) PINYARD_REQUIRES(mutex_) {
    OwnEvent made{
        .number = events_.size() + 1, .folder = own_shm_folder(), .context_id = context.id};
    PINYARD_CUDA_TRY(cuEventCreate, &made.event, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING);
    AtScopeEnd undo{[&] { cu().cuEventDestroy(made.event); }};
    PINYARD_CUDA_TRY(cuIpcGetEventHandle, &made.handle, made.event);
    OwnEvent& kept = events_.emplace_back(made);
    undo.dismiss();
    return RecordedEvent{&kept};
  }

  Mutex mutex_;
  std::deque<OwnEvent> events_ PINYARD_GUARDED_BY(mutex_);
  std::map<unsigned long long, SpareEvents> spares_ PINYARD_GUARDED_BY(mutex_);  // by context id
};

constinit os::PerProcess<EventPool> event_pool;

}  // namespace

void RecycleEvent::operator()(OwnEvent* event) const noexcept {
  event_pool.existing()->give_back(*event);
}

Result<RecordedEvent> record_event(CUstream stream, int gpu) {
  // An event can be recorded only on a stream of its own context.
  auto context = context_of(stream, gpu);
  PINYARD_TRY(context);
  auto scope = ContextScope::enter(context->handle);
  PINYARD_TRY(scope);
  auto recorded = event_pool->take(*context);
  PINYARD_TRY(recorded);
  PINYARD_CUDA_TRY(cuEventRecord, (*recorded)->event, stream);
  return recorded;
}

Result<CUevent> own_event(std::uint64_t number) { return event_pool->find(number); }

Result<ImportedEvents::Event> ImportedEvents::open(const Payload& payload, const Context& context) {
  const Key key{payload.event_number, context.id};
  const Lock lock{mutex_};
  if (const auto found = events_.find(key); found != events_.end()) return found->second;
  if (payload.event_folder != own_shm_folder()) {
    return Error::literal(Errc::unsupported,
                          "CUDA's events need a /dev/shm that both processes see; mount the same "
                          "one in both containers, or let the owner synchronise its stream and "
                          "share without `after`");
  }
  auto scope = ContextScope::enter(context.handle);
  PINYARD_TRY(scope);
  CUevent opened = nullptr;
  PINYARD_CUDA_TRY(cuIpcOpenEventHandle, &opened, payload.event);
  const auto close = [context](CUevent event) {
    if (cache::is_exiting()) return;
    const OutsideCapture outside;
    if (context.alive()) cu().cuEventDestroy(event);
  };
  return events_.emplace(key, Event{opened, close}).first->second;
}

void ImportedEvents::clear() noexcept {
  const Lock lock{mutex_};
  events_.clear();
}

Result<void> enqueue_wait(CUevent event, CUstream stream, int gpu) noexcept {
  auto context = context_of(stream, gpu);
  PINYARD_TRY(context);
  auto scope = ContextScope::enter(context->handle);
  PINYARD_TRY(scope);
  PINYARD_CUDA_TRY(cuStreamWaitEvent, stream, event, CU_EVENT_WAIT_DEFAULT);
  return {};
}

Result<void> await_event(CUevent event, const component::Remote& owner,
                         component::ExportId id) noexcept {
  using namespace std::chrono_literals;
  const auto start = Deadline::Clock::now();
  for (const Deadline timeout = owner.stream_deadline();;) {
    const CUresult code = cu().cuEventQuery(event);
    if (code == CUDA_SUCCESS) return {};
    if (code != CUDA_ERROR_NOT_READY) return driver_failure(code, "cuEventQuery");
    if (!owner.is_live(id)) {
      return Error::literal(owner.alive() ? Errc::stale : Errc::gone,
                            "the export ended before the owner's stream had filled the buffer");
    }
    if (timeout.passed()) {
      return Error::literal(Errc::timed_out, "the owner's stream has not yet filled the buffer");
    }
    // Sleeping for a share of the time so far adds little to a wait of any length.
    const std::chrono::nanoseconds waited = Deadline::Clock::now() - start;
    if (waited < 200us) {
      std::this_thread::yield();
    } else {
      os::sleep_for(std::min<std::chrono::nanoseconds>(waited / 16, 1ms));
    }
  }
}

}  // namespace pinyard::cuda
