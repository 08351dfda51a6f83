// How a cache learns that registered memory has lost its pages.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include <pinyard/buffer.hpp>
#include <pinyard/detail/export.hpp>
#include <pinyard/result.hpp>

namespace pinyard {

enum class Watch {
  automatic,  // the fastest safe way here; what cannot be watched is not cached
  strict,     // no code is patched; each hit asks the kernel
  manual,     // the caller reports through invalidate() or pages_lost()
  // As automatic, and the caller vouches that every memory call of the process goes through libc,
  // as UCX and Open MPI assume. So ordinary memory is kept without userfaultfd too.
  hooks,
};

// Tells every cache that the pages touched by this range are gone, or are about to go. Takes no
// lock and allocates nothing, so a signal handler or a memory hook may call it.
PINYARD_EXPORT void pages_lost(const void* address, std::size_t size) noexcept;

class Vouch;

// Promises that the pages which the buffer touches stay in place until the Vouch ends, unless
// pages_lost() tells of them. Every cache then keeps them as it keeps a pool's, whatever their
// kind. invalid: the buffer is empty, unmapped or on a GPU. busy: a pool or a Vouch has one of its
// pages.
PINYARD_EXPORT Result<Vouch> vouch_for(Buffer buffer) noexcept;

// An owner. Its end drops the pages from every cache, so end it before they are unmapped. One that
// is inherited through fork() promises nothing.
class Vouch {
 public:
  Vouch() noexcept = default;
  Vouch(Vouch&& other) noexcept : pages_(std::exchange(other.pages_, {})) {}
  Vouch& operator=(Vouch other) noexcept {
    std::swap(pages_, other.pages_);
    return *this;
  }
  ~Vouch() { reset(); }

  explicit operator bool() const noexcept { return pages_.begin != pages_.end; }
  PINYARD_EXPORT void reset() noexcept;

 private:
  friend Result<Vouch> vouch_for(Buffer buffer) noexcept;

  struct Pages {
    std::uintptr_t begin, end;
    std::uint64_t process;
  };
  explicit Vouch(Pages pages) noexcept : pages_(pages) {}

  Pages pages_{};
};

}  // namespace pinyard
