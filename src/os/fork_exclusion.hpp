#pragma once

namespace pinyard::os {

// While one lives, fork() waits. It is for calls of libc that take a lock which fork() neither
// holds nor resets: atexit() and dl_iterate_phdr(). It does not nest. Inside it, call neither the
// application, nor dlopen() or pthread_atfork(), whose locks come first.
class ForkExclusion {
 public:
  ForkExclusion() noexcept;
  ForkExclusion(const ForkExclusion&) = delete;
  ForkExclusion& operator=(const ForkExclusion&) = delete;
  ~ForkExclusion();
};

}  // namespace pinyard::os
