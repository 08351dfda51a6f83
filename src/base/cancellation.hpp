#pragma once

#include <pthread.h>

namespace pinyard {

// Cancelling a thread unwinds its stack, which aborts the process at a noexcept frame. So each
// cancellation point of libc, and each call of foreign code, lies in such a scope. The request
// stays pending for the application's own next cancellation point.
class CancelDeferred {
 public:
  CancelDeferred() noexcept {
    if (depth_++ == 0) ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_);
  }
  CancelDeferred(const CancelDeferred&) = delete;
  CancelDeferred& operator=(const CancelDeferred&) = delete;
  ~CancelDeferred() {
    if (--depth_ == 0) ::pthread_setcancelstate(before_, nullptr);
  }

 private:
  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local unsigned depth_ = 0;
  int before_ = PTHREAD_CANCEL_ENABLE;
};

}  // namespace pinyard
