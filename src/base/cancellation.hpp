#pragma once

#include <pthread.h>

namespace pinyard {

// Cancelling a thread unwinds its stack, which aborts the process at a noexcept frame. So each
// cancellation point of libc, and each call of foreign code, lies in such a scope. The request
// stays pending for the application's own next cancellation point.
class CancelDeferred {
 public:
  CancelDeferred() noexcept { ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  CancelDeferred(const CancelDeferred&) = delete;
  CancelDeferred& operator=(const CancelDeferred&) = delete;
  ~CancelDeferred() { ::pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = PTHREAD_CANCEL_ENABLE;
};

}  // namespace pinyard
