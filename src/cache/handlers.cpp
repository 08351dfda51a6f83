#include "cache/handlers.hpp"

#include <cxxabi.h>

#include <atomic>
#include <cstdint>
#include <new>

#include "cache/roster.hpp"
#include "watch/libc_code.hpp"

// What pthread_atfork() calls in glibc, with the handle under which __cxa_finalize() undoes it.
extern "C" int __register_atfork(void (*prepare)(), void (*parent)(), void (*child)(),
                                 void* handle);

namespace pinyard::cache {
namespace {

constinit std::atomic<bool> exiting{false};
[[gnu::tls_model("initial-exec")]] constinit thread_local bool replacing_handler = false;

void note_exit(void* /*unused*/) {
  if (replacing_handler) return;
  exiting.store(true);
  await_background_unpins();
}

}  // namespace

// atexit() cannot be undone, and would grow with every cache. Under a handle of its own the old
// handler can be run, to no effect, and thereby removed. No library's handle is odd.
void renew_handlers() noexcept {
  static constinit std::atomic<std::uintptr_t> next_handle{1};
  static constinit std::atomic<void*> current_handle{nullptr};
  auto* handle = reinterpret_cast<void*>(next_handle.fetch_add(2));
  if (void* old = current_handle.exchange(handle)) {
    replacing_handler = true;
    abi::__cxa_finalize(old);
    replacing_handler = false;
  } else {
    watch::never_unload();
  }
  abi::__cxa_atexit(note_exit, nullptr, handle);  // second, so that it takes the old one's place
  __register_atfork(evict_before_fork, nullptr, nullptr, handle);
}

void keep_for_ever(std::unique_ptr<detail::UntypedRegistrar> registrar) noexcept {
  struct Kept {
    detail::UntypedRegistrar* registrar;
    Kept* next;
  };
  static constinit std::atomic<Kept*> newest{nullptr};
  detail::UntypedRegistrar* released = registrar.release();
  if (auto* kept = new (std::nothrow) Kept{released, nullptr}) kept->next = newest.exchange(kept);
}

bool is_exiting() noexcept { return exiting.load(); }

}  // namespace pinyard::cache
