// Restrictions that a test puts on its own process, for good: use them in a child.
#pragma once

#include <cstddef>
#include <initializer_list>

namespace pinyard::test {

// A seccomp filter, as a container has: these system calls fail with `errno_value`.
void deny_syscalls(std::initializer_list<long> numbers, int errno_value);

// Root becomes the user nobody, and stays dumpable. Any other user stays as they are.
void become_ordinary_user();

// Sets RLIMIT_MEMLOCK, and gives up root, whom the limit does not bind. io_uring charges pins to
// the user, so root takes a user id that no other running test has.
void limit_memlock(std::size_t bytes);

}  // namespace pinyard::test
