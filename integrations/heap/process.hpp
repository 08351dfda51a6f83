#pragma once

namespace pinyard::heap {

// For the main thread: if it ends by pthread_exit(), ours must not keep the process alive.
void stop_service_with_this_thread() noexcept;

}  // namespace pinyard::heap
