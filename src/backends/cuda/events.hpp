// Interprocess events: how a borrower waits for the work that fills a buffer.
#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "backends/cuda/context.hpp"
#include "backends/cuda/payload.hpp"
#include "base/mutex.hpp"
#include "component/mechanism.hpp"

namespace pinyard::cuda {

// ---- The owner's side. Its events are recycled and never destroyed, because using an imported
// event after that is undefined, and a borrower may be just about to.

struct OwnEvent {
  std::uint64_t number = 0;  // from 1, in this process
  CUevent event = nullptr;
  CUipcEventHandle handle = {};
  ShmFolder folder = {};
  unsigned long long context_id = 0;
  OwnEvent* next_spare = nullptr;
};

struct RecycleEvent {
  void operator()(OwnEvent* event) const noexcept;
};
using RecordedEvent = std::unique_ptr<OwnEvent, RecycleEvent>;

// An event that completes with the stream's work so far. See context_of() for `gpu`.
Result<RecordedEvent> record_event(CUstream stream, int gpu);

// For a process that borrows from itself, which the driver does not let open the handle.
Result<CUevent> own_event(std::uint64_t number);

// ---- The borrower's side

// The events of one owner, opened once for each GPU that waits for them.
class ImportedEvents {
 public:
  using Event = std::shared_ptr<CUevent_st>;

  // unsupported: the owner has another /dev/shm.
  Result<Event> open(const Payload& payload, const Context& context);
  void clear() noexcept;  // each is closed once nobody waits for it

 private:
  using Key = std::pair<std::uint64_t, unsigned long long>;  // number, context id

  Mutex mutex_;
  std::map<Key, Event> events_ PINYARD_GUARDED_BY(mutex_);
};

// Makes `stream` wait, and returns at once.
Result<void> enqueue_wait(CUevent event, CUstream stream, int gpu) noexcept;

// Waits on the calling thread, but not beyond the export: a dead owner's event never completes, and
// a recycled one stands for other work.
Result<void> await_event(CUevent event, const component::Remote& owner,
                         component::ExportId id) noexcept;

}  // namespace pinyard::cuda
