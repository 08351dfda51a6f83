// What the hooks need to know of an instruction set. Nothing here allocates or takes a lock.
//
// A *site* is the instruction in libc that is replaced by a jump to the site's own *stub*. The stub
// enters the one *trampoline*, which calls pinyard_interceptor for the memory system calls.
#pragma once

#include <link.h>

#include <cstddef>
#include <cstdint>

#include "base/range.hpp"

namespace pinyard::watch::arch {

#if defined(__x86_64__)
inline constexpr bool supported = true;
inline constexpr std::size_t jump_reach = 2 * GiB - MiB;
#elif defined(__aarch64__)
inline constexpr bool supported = true;
inline constexpr std::size_t jump_reach = 127 * MiB;
#else
inline constexpr bool supported = false;
inline constexpr std::size_t jump_reach = 0;
#endif

inline constexpr std::size_t stub_size = 40;  // aligned to 8
inline constexpr long any_call = -1;          // the number of syscall(), which makes them all

struct Site {
  Range code;  // the bytes that diverting may write
  long number;
  std::uintptr_t stub;
};

// The first site in `code` that makes this system call and is as libc shipped it; or empty.
Range find_site(Range code, long number) noexcept;

// The dynamic loader has a munmap of its own, with no symbol. It is recognised by its whole body.
Range find_munmap(Range text) noexcept;

// Whether these first bytes of a function hold another library's jump.
bool begins_with_jump(Range code) noexcept;

// The bit of mprotect() that the loader adds for this object's code, or 0.
int branch_protection(const dl_phdr_info& object) noexcept;

// Both need their memory to be writable. divert() is safe while other threads run the site.
void write_stub(const Site& site) noexcept;
void divert(const Site& site) noexcept;
bool is_diverted(const Site& site) noexcept;

}  // namespace pinyard::watch::arch
