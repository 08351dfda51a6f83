#include "watch/trampoline.hpp"

#include <atomic>

extern "C" {
[[gnu::visibility("hidden"), gnu::used]] std::atomic<pinyard::watch::Interceptor>
    pinyard_interceptor;
}

namespace pinyard::watch {

void set_interceptor(Interceptor interceptor) noexcept { pinyard_interceptor.store(interceptor); }

}  // namespace pinyard::watch
