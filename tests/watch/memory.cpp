#include "watch/memory.hpp"

#include <dlfcn.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <system_error>

#include "os/kernel_abi.hpp"
#include "os/raw_syscall.hpp"
#include "support/results.hpp"

namespace pinyard::test {
namespace {

long call_libc(long number, void* address, long b, long c, long d, long e) {
  const auto small = [](long value) { return static_cast<int>(value); };
  switch (number) {
    case SYS_mmap: return os::as_argument(mmap(address, b, small(c), small(d), small(e), 0));
    case SYS_munmap: return munmap(address, b);
    case SYS_mremap: return os::as_argument(mremap(address, b, c, small(d), e));
    case SYS_madvise: return madvise(address, b, small(c));
    case SYS_brk: return brk(address);
    case SYS_shmdt: return shmdt(address);
    case SYS_shmat:
      return os::as_argument(
          shmat(small(os::as_argument(address)), reinterpret_cast<void*>(b), small(c)));
    case SYS_remap_file_pages: return remap_file_pages(address, b, small(c), d, small(e));
    case SYS_process_madvise: {  // glibc has it from 2.36
      const auto function = reinterpret_cast<long (*)(void*, long, long, long, long)>(
          dlsym(RTLD_DEFAULT, "process_madvise"));
      return function != nullptr ? function(address, b, c, d, 0)
                                 : syscall(number, address, b, c, d, 0L);
    }
    default: throw std::logic_error("no libc function is listed for this call");
  }
}

}  // namespace

long call(Via via, long number, const void* address, long b, long c, long d, long e) {
  if (via == Via::instruction) return os::raw_syscall(number, os::as_argument(address), b, c, d, e);
  const long result = via == Via::syscall
                          ? syscall(number, address, b, c, d, e, 0L)
                          : call_libc(number, const_cast<void*>(address), b, c, d, e);
  return result == -1 ? -errno : result;
}

Bytes map(Via via, std::size_t size, void* address, int flags) {
  const long result = call(via, SYS_mmap, address, static_cast<long>(size), read_write,
                           private_anonymous | flags, -1);
  if (result == -EEXIST) throw Disturbed{};
  if (result < 0)
    throw std::system_error(static_cast<int>(-result), std::system_category(), "mmap");
  return {reinterpret_cast<std::byte*>(result), size};
}

void unmap(Via via, Bytes memory) {
  EXPECT_EQ(call(via, SYS_munmap, memory.data(), std::ssize(memory)), 0);
}

void refill(Bytes hole, int flags) {
  map(Via::instruction, hole.size(), hole.data(), MAP_FIXED_NOREPLACE | flags);
}

Plot::Plot(std::size_t size, std::size_t alignment) {
  const std::size_t fence = std::max(alignment, pages(1));
  fenced_ = must(os::Mapping::create(
      {.size = size + 2 * fence, .alignment = alignment, .protection = PROT_NONE}));
  bytes_ = map(Via::libc, size, fenced_.data() + fence, MAP_FIXED);
}

IdleClone::IdleClone() : pid_{static_cast<int>(os::raw_syscall(SYS_clone, SIGCHLD))} {
  if (pid_ < 0) throw std::system_error(-pid_, std::system_category(), "clone");
  if (pid_ != 0) return;
  os::raw_syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
  for (;;) os::raw_syscall(SYS_ppoll);
}

IdleClone::~IdleClone() {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

Bytes whole_pages_in(void* block, std::size_t size) {
  const Range range = Range::of(block, size);
  const Range inner{align_up(range.begin, pages(1)), align_down(range.end, pages(1))};
  return {static_cast<std::byte*>(inner.pointer()), inner.size()};
}

}  // namespace pinyard::test
