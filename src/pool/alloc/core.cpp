#include "pool/alloc/core.hpp"

#include "base/log.hpp"
#include "os/exit.hpp"
#include "pool/alloc/elastic.hpp"
#include "pool/alloc/linger.hpp"
#include "pool/member/descriptor.hpp"
#include "pool/member/registry.hpp"
#include "pool/recovery/join.hpp"

namespace pinyard::pool {
namespace {

// Ending a pool takes locks that the interrupted call may hold, so it is left as a kill leaves it.
bool is_on_interrupted_call() noexcept {
  return CriticalSection::is_open() || os::exits_from_signal_handler();
}

}  // namespace

Result<Pool> Core::start(Resources resources, const Metadata& metadata) {
  PINYARD_TRY(registry().enrol());
  const std::shared_ptr<Core> core{new Core{std::move(resources), metadata}, [](Core* ended) {
                                     if (!ended->forked()) delete ended;
                                   }};
  PINYARD_TRY(join(core->membership_, core->resources_.path));
  const CriticalSection section;
  PINYARD_TRY(core->announce());
  if (metadata.is_elastic()) PINYARD_TRY(add_elastic_pool(*core));
  if (core->is_shared()) {
    registry().add_shared({Range::of(core->resources_.extent), core, &core->region_});
  }
  if ((metadata.header().identity.flags & has_name) != 0) linger_at_exit();
  core->self_ = core;
  return detail::PoolAccess::pool(*core);
}

Core::Core(Resources resources, const Metadata& metadata) noexcept
    : PoolBase{resources.extent.memory(), resources.extent.device()},
      resources_(std::move(resources)),
      membership_{metadata,
                  resources_.separate_metadata ? os::DescriptorRef{} : resources_.storage.file()},
      region_{metadata.header().identity.id,
              membership_.file,
              reinterpret_cast<std::uintptr_t>(resources_.storage.base()),
              resources_.storage.size(),
              resources_.storage.page_size(),
              resources_.extent.address()},
      collapser_(resources_.storage, metadata.header(), Range::of(resources_.extent)),
      pins_(membership_, collapser_, Range::of(resources_.extent)) {}

Core::~Core() {
  const CriticalSection section;
  linger(*this);
  remove_elastic_pool(*this);
  Registry& all = registry();
  if (is_shared()) all.remove_shared(base());
  for (const auto& callback : end_callbacks) callback();
  if (is_shared()) all.stop_listening(membership_);
  if (!owned_.empty()) watch::disown(owned_);
  detach_caches(*this);
  if (membership_.id != nobody && !gave_tickets && released_blocks == 0) {
    membership_.member().serial.set(0);
  }
}

Result<void> Core::announce() {
  if (!resources_.path.empty()) {
    auto keeper = LockKeeper::where_needed(membership_.liveness_lock);
    PINYARD_TRY(keeper);
    lock_keeper_ = std::move(*keeper);
  }
  if (is_shared()) {
    descriptor_ = DescriptorFields::to(membership_, resources_.path).encode();
    collapser_.start();
  }
  if (resources_.storage) {
    const Range pages = Range::of(region_.base, region_.size).rounded_out(region_.page_size);
    PINYARD_TRY(watch::own(pages, pins_));
    owned_ = pages;
  }
  return {};
}

Wire Core::descriptor() noexcept {
  if (is_shared() && resources_.path.empty() && !forked() && !is_listening_.load()) {
    const CriticalSection section;
    const Result<void> opened = guarded([this] { return registry().start_listening(membership_); });
    if (opened) {
      is_listening_ = true;
    } else {
      log::write(log::Level::warning,
                 "the pool can be attached only through /proc: ", opened.error().message());
    }
  }
  return descriptor_;
}

bool Core::add_handle_if_any() noexcept {
  std::uint32_t seen = handles_.load(std::memory_order_relaxed);
  while (seen != 0 && !handles_.compare_exchange_weak(seen, seen + 1, std::memory_order_relaxed)) {
  }
  return seen != 0;
}

void Core::drop_handle() noexcept {
  // Orders what threads wrote in their caches under a handle before close_caches() reads it.
  if (handles_.fetch_sub(1, std::memory_order_acq_rel) != 1 || is_on_interrupted_call()) return;
  // If the Blocks cannot be counted, the pool stays mapped: better that than under their feet.
  if (const std::optional<std::int64_t> blocks = close_caches(*this))
    add_holds(*blocks - uncounted);
}

void Core::add_holds(std::int64_t holds) noexcept {
  // Orders every use of the pool before its end.
  if (holds_.fetch_add(holds, std::memory_order_acq_rel) + holds == 0 &&
      !is_on_interrupted_call()) {
    const std::shared_ptr<Core> last = std::move(self_);
  }
}

Error unusable(const detail::PoolBase* base, const char* what) noexcept {
  return base != nullptr ? os::forked_error(what) : fail(Errc::invalid, "this ", what, " is empty");
}

}  // namespace pinyard::pool
