#pragma once

namespace pinyard::os {

// While one lives, fork() on other threads waits. It is for calls that take a lock which a child
// would inherit as held: atexit(), dlopen(), dl_iterate_phdr() and iconv_open(). The forking thread
// may itself hold what such a call needs, so neither side waits for more than two seconds.
class ForkExclusion {
 public:
  ForkExclusion() noexcept;
  ForkExclusion(const ForkExclusion&) = delete;
  ForkExclusion& operator=(const ForkExclusion&) = delete;
  ~ForkExclusion();
};

}  // namespace pinyard::os
