#include <fcntl.h>
#include <gtest/gtest.h>
#include <liburing.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <unistd.h>

#include <pinyard/pool.hpp>

#include "base/lifetime.hpp"
#include "os/descriptor.hpp"
#include "os/kernel_abi.hpp"
#include "os/pages.hpp"
#include "os/raw_syscall.hpp"
#include "support/child.hpp"
#include "support/results.hpp"
#include "watch/routes.hpp"

namespace pinyard::test {
namespace {

constexpr long length = trial_size;

void require(long result) {
  if (result == -EINVAL || result == -ENOSYS) throw Unavailable{"this kernel lacks it"};
  ASSERT_GE(result, 0);
}

void* as_first_argument(long number) { return reinterpret_cast<void*>(number); }

// Caches fresh private memory, lets `lose` loose on it, and checks.
template <void (*lose)(Via, Bytes), std::size_t size = trial_size>
void on_plot(Trial& trial) {
  const Plot plot{size};
  trial.cache(plot.bytes());
  lose(trial.via, plot.bytes());
  trial.check();
}

void unmap_whole(Via via, Bytes memory) {
  unmap(via, memory);
  refill(memory);
}

void unmap_middle(Via via, Bytes memory) {
  unmap_whole(via, memory.subspan(memory.size() / 2, pages(1)));
}

void unmap_one_byte(Via via, Bytes memory) {
  unmap(via, memory.first(1));
  refill(memory.first(pages(1)));
}

void map_over(Via via, Bytes memory) {
  map(via, pages(1), memory.last(pages(1)).data(), MAP_FIXED);
}

void map_file_over(Via via, Bytes memory) {
  const auto file = must(os::sealed_memfd("route", memory.size()));
  require(
      call(via, SYS_mmap, memory.data(), length, read_write, MAP_SHARED | MAP_FIXED, file.get()));
}

long move_mapping(Via via, Bytes from, Bytes to, int flags = 0) {
  return call(via, SYS_mremap, from.data(), length, length, MREMAP_MAYMOVE | MREMAP_FIXED | flags,
              os::as_argument(to.data()));
}

void move_away(Via via, Bytes memory) {
  require(move_mapping(via, memory, Plot{trial_size}.bytes()));
  refill(memory);
}

void move_pages_only(Via via, Bytes memory) {
  require(move_mapping(via, memory, Plot{trial_size}.bytes(), MREMAP_DONTUNMAP));
}

void move_onto(Via via, Bytes memory) {
  require(move_mapping(via, Plot{trial_size}.bytes(), memory));
}

void grow_by_moving(Via via, Bytes memory) {
  const long moved = call(via, SYS_mremap, memory.data(), length, 4 * length, MREMAP_MAYMOVE);
  require(moved);
  refill(memory);
  unmap(via, {reinterpret_cast<std::byte*>(moved), 4 * trial_size});
}

void shrink_and_regrow(Via via, Bytes memory) {
  require(call(via, SYS_mremap, memory.data(), length, length / 2));
  if (call(Via::instruction, SYS_mremap, memory.data(), length / 2, length) < 0) throw Disturbed{};
}

// A sealed page follows the memory, and stops the move. It can never be unmapped.
void move_part_way(Trial& trial) {
  constexpr long mseal = 462;
  const Bytes source = map(Via::libc, trial_size + pages(1));
  const Plot target{source.size()};
  if (syscall(mseal, source.last(pages(1)).data(), pages(1), 0) != 0)
    throw Unavailable{"this kernel lacks mseal"};
  trial.cache(source);
  ASSERT_LT(call(trial.via, SYS_mremap, source.data(), std::ssize(source), std::ssize(source),
                 MREMAP_MAYMOVE | MREMAP_FIXED, os::as_argument(target.bytes().data())),
            0);
  if (msync(source.data(), pages(1), MS_ASYNC) == 0) throw Unavailable{"the kernel moved nothing"};
  refill(trial.memory());
  trial.check();
  unmap(Via::libc, trial.memory());
}

// A socket of this kind refuses to be mapped only after the old pages have gone.
void fail_to_map_over(Via via, Bytes memory) {
  const os::Descriptor file{socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  ASSERT_LT(
      call(via, SYS_mmap, memory.data(), length, PROT_READ, MAP_SHARED | MAP_FIXED, file.get()), 0);
  if (msync(memory.data(), pages(1), MS_ASYNC) == 0) throw Unavailable{"the kernel kept the pages"};
  refill(memory);
}

template <int advice>
void advise(Via via, Bytes memory) {
  require(call(via, SYS_madvise, memory.data(), std::ssize(memory), advice));
}

void advise_as_posix(Via /*unused*/, Bytes memory) {
  require(-posix_madvise(memory.data(), memory.size(), MADV_DONTNEED_LOCKED));
}

void free_and_reclaim(Via via, Bytes memory) {
  advise<MADV_FREE>(via, memory);
  advise<MADV_PAGEOUT>(via, memory);
}

void guard_and_unguard(Via via, Bytes memory) {
  advise<MADV_GUARD_INSTALL>(via, memory);
  advise<MADV_GUARD_REMOVE>(via, memory);
}

void try_to_collapse(Via via, Bytes memory) {
  call(via, SYS_madvise, memory.data(), std::ssize(memory), MADV_COLLAPSE);
}

void advise_own_process(Via via, Bytes memory) {
  const os::Descriptor self{static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0))};
  const iovec part{memory.data(), memory.size()};
  const long result = call(via, SYS_process_madvise, as_first_argument(self.get()),
                           os::as_argument(&part), 1, MADV_DONTNEED);
  require(result == -EPERM ? -EINVAL : result);
}

void advise_own_process_up_to_a_hole(Trial& trial) {
  const Plot plot{trial_size + pages(1)};
  const os::Descriptor self{static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0))};
  trial.cache(plot.bytes());
  unmap(Via::libc, plot.bytes().last(pages(1)));
  const iovec part{plot.bytes().data(), plot.bytes().size()};
  const long result = call(trial.via, SYS_process_madvise, as_first_argument(self.get()),
                           os::as_argument(&part), 1, MADV_DONTNEED);
  if (result != -ENOMEM) throw Unavailable{"this kernel lacks it"};
  refill(plot.bytes().last(pages(1)));
  trial.check();
}

void advise_through_ring(Via /*unused*/, Bytes memory) {
  io_uring ring{};
  if (io_uring_queue_init(1, &ring, 0) != 0) throw Unavailable{"io_uring is denied"};
  const AtScopeEnd close_ring{[&] { io_uring_queue_exit(&ring); }};
  io_uring_prep_madvise(io_uring_get_sqe(&ring), memory.data(), length, MADV_DONTNEED);
  io_uring_cqe* completion = nullptr;
  ASSERT_EQ(io_uring_submit(&ring), 1);
  ASSERT_EQ(io_uring_wait_cqe(&ring, &completion), 0);
  require(completion->res);
}

void attach_segment_over(Via via, Bytes memory) {
  const int segment = shmget(IPC_PRIVATE, memory.size(), 0600);
  const long result =
      call(via, SYS_shmat, as_first_argument(segment), os::as_argument(memory.data()), SHM_REMAP);
  shmctl(segment, IPC_RMID, nullptr);
  require(result);
}

void attach_segment_inside(Via via, Bytes memory) {
  attach_segment_over(via, memory.subspan(memory.size() / 2, pages(1)));
}

void protect_and_unprotect(Via /*unused*/, Bytes memory) {
  ASSERT_EQ(mprotect(memory.data(), memory.size(), PROT_NONE), 0);
  ASSERT_EQ(mprotect(memory.data(), memory.size(), read_write), 0);
}

void write_while_child_lives(Trial& trial) {
  const Plot plot{trial_size};
  trial.cache(plot.bytes());
  const IdleClone child;
  trial.check();
}

void write_after_fork(Trial& trial) {
  const Plot plot{trial_size};
  trial.cache(plot.bytes());
  const Child child{[](Link& link) { link.await(); }};
  trial.check();
}

void lower_the_break(Trial& trial) {
  auto* const low = static_cast<std::byte*>(sbrk(2 * length));
  std::byte* const high = low + 2 * length;
  trial.cache(whole_pages_in(low, 2 * trial_size));
  if (sbrk(0) != high) throw Disturbed{};
  require(call(trial.via, SYS_brk, low));
  ASSERT_EQ(call(Via::instruction, SYS_brk, high), os::as_argument(high));
  trial.check();
  ASSERT_EQ(brk(high), 0);  // libc remembers the break
}

template <void (*lose)(Via, Bytes)>
void on_huge_page(Trial& trial) {
  const Plot plot{os::huge_page_size(), os::huge_page_size()};
  if (call(Via::libc, SYS_mmap, plot.bytes().data(), std::ssize(plot.bytes()), read_write,
           private_anonymous | MAP_FIXED | MAP_HUGETLB, -1) < 0) {
    throw Unavailable{"no huge pages are reserved"};
  }
  trial.cache(plot.bytes().last(trial_size));
  lose(trial.via, plot.bytes());
  trial.check();
}

// The kernel rounds the length up to the whole huge page.
void map_short_huge_page_over(Via via, Bytes memory) {
  map(via, pages(1), memory.data(), MAP_FIXED | MAP_HUGETLB);
}

template <void (*lose)(Via, Bytes), bool shared>
void on_pool(Trial& trial) {
  auto pool = must(Pool::create({.size = 4 * MiB, .shared = shared, .page_size = pages(1)}));
  const Block block = must(pool.allocate(trial_size, pages(1)));
  trial.cache(block.buffer().writable_bytes());
  lose(trial.via, trial.memory());
  trial.check();
}

template <void (*lose)(Via, Bytes)>
void on_sealed_memfd(Trial& trial) {
  const os::Descriptor file{memfd_create("route", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
  ASSERT_EQ(ftruncate(file.get(), length), 0);
  const Plot plot{trial_size};
  require(call(Via::libc, SYS_mmap, plot.bytes().data(), length, read_write, MAP_SHARED | MAP_FIXED,
               file.get()));
  if (fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_FUTURE_WRITE) != 0)
    throw Unavailable{"this kernel lacks the seal"};
  trial.cache(plot.bytes());
  lose(trial.via, plot.bytes());
  trial.check();
}

template <void (*lose)(Via, Bytes, int), int sharing = MAP_SHARED>
void on_file(Trial& trial) {
  const os::Descriptor file{memfd_create("route", MFD_CLOEXEC)};
  ASSERT_EQ(ftruncate(file.get(), 2 * length), 0);
  const Plot plot{trial_size};
  require(call(Via::libc, SYS_mmap, plot.bytes().data(), length, read_write, sharing | MAP_FIXED,
               file.get()));
  trial.cache(plot.bytes());
  lose(trial.via, plot.bytes(), file.get());
  trial.check();
}

void truncate_and_extend(Via /*unused*/, Bytes /*unused*/, int file) {
  ASSERT_EQ(ftruncate(file, 0), 0);
  ASSERT_EQ(ftruncate(file, length), 0);
}

void punch_hole(Via /*unused*/, Bytes /*unused*/, int file) {
  ASSERT_EQ(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, length), 0);
}

void remove_through_alias(Via via, Bytes /*unused*/, int file) {
  const auto alias = must(os::Mapping::create({.size = trial_size, .fd = file}));
  advise<MADV_REMOVE>(via, {alias.data(), alias.size()});
}

void rearrange_file(Via via, Bytes memory, int /*unused*/) {
  require(call(via, SYS_remap_file_pages, memory.data(), length, 0, 1));
}

void detach_segment(Trial& trial) {
  const Plot plot{trial_size};
  attach_segment_over(Via::libc, plot.bytes());
  trial.cache(plot.bytes());
  require(call(trial.via, SYS_shmdt, plot.bytes().data()));
  refill(plot.bytes());
  trial.check();
}

void remove_shared_anonymous(Trial& trial) {
  const Plot plot{trial_size};
  require(call(Via::libc, SYS_mmap, plot.bytes().data(), length, read_write,
               MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1));
  trial.cache(plot.bytes());
  advise<MADV_REMOVE>(trial.via, plot.bytes());
  trial.check();
}

}  // namespace

std::span<const Route> kernel_routes() {
  using enum Route::Trait;
  static constexpr Route routes[] = {
      {"munmap", every_way, on_plot<unmap_whole>},
      {"munmap of 4 MiB", every_way, on_plot<unmap_whole, 4 * MiB>},
      {"munmap of a middle page", every_way, on_plot<unmap_middle>},
      {"munmap of one byte", every_way, on_plot<unmap_one_byte>},
      {"MAP_FIXED", every_way, on_plot<map_over>},
      {"MAP_FIXED of a file", every_way, on_plot<map_file_over>},
      {"mremap away", every_way, on_plot<move_away>},
      {"mremap to grow", every_way, on_plot<grow_by_moving>},
      {"mremap to shrink", every_way, on_plot<shrink_and_regrow>},
      {"mremap onto", every_way, on_plot<move_onto>},
      {"MREMAP_DONTUNMAP", every_way, on_plot<move_pages_only>},
      {"mremap that fails part way", every_way, move_part_way},
      {"MAP_FIXED that fails", every_way, on_plot<fail_to_map_over>},
      {"MADV_DONTNEED", every_way, on_plot<advise<MADV_DONTNEED>>},
      {"MADV_DONTNEED_LOCKED", every_way, on_plot<advise<MADV_DONTNEED_LOCKED>>},
      {"posix_madvise", 0, on_plot<advise_as_posix>},
      {"MADV_FREE", every_way | keeps_pages, on_plot<free_and_reclaim>},
      {"MADV_PAGEOUT", keeps_pages, on_plot<advise<MADV_PAGEOUT>>},
      {"MADV_COLLAPSE", keeps_pages, on_plot<try_to_collapse, 4 * MiB>},
      {"MADV_GUARD_INSTALL", every_way | no_event, on_plot<guard_and_unguard>},
      {"process_madvise", every_way, on_plot<advise_own_process>},
      {"process_madvise that fails part way", every_way, advise_own_process_up_to_a_hole},
      {"IORING_OP_MADVISE", bypasses_libc, on_plot<advise_through_ring>},
      {"SHM_REMAP", every_way | no_event | found_by_asking, on_plot<attach_segment_over>},
      {"SHM_REMAP of a middle page", every_way | no_event | found_by_asking,
       on_plot<attach_segment_inside>},
      {"mprotect", keeps_pages | loses_pages_before_5_19 | no_event,
       on_plot<protect_and_unprotect>},
      {"fork", keeps_pages, write_after_fork},
      {"clone", keeps_pages, write_while_child_lives},
      {"brk", every_way, lower_the_break},
      {"munmap of hugetlb", every_way, on_huge_page<unmap_whole>},
      {"MADV_DONTNEED of hugetlb", every_way, on_huge_page<advise<MADV_DONTNEED>>},
      {"MAP_FIXED of hugetlb", every_way, on_huge_page<map_short_huge_page_over>},
      {"MADV_DONTNEED in a private pool", every_way | in_pool,
       on_pool<advise<MADV_DONTNEED>, false>},
      {"MADV_REMOVE in a shared pool", every_way | in_pool, on_pool<advise<MADV_REMOVE>, true>},
      {"MAP_FIXED in a shared pool", every_way | in_pool, on_pool<map_over, true>},
      {"munmap of a sealed memfd", every_way, on_sealed_memfd<unmap_middle>},
      {"mremap of a sealed memfd", every_way, on_sealed_memfd<move_away>},
      {"MADV_DONTNEED of a sealed memfd", every_way | keeps_pages,
       on_sealed_memfd<advise<MADV_DONTNEED>>},
      {"truncation", not_anonymous, on_file<truncate_and_extend>},
      {"truncation under MAP_PRIVATE", not_anonymous, on_file<truncate_and_extend, MAP_PRIVATE>},
      {"hole punch", not_anonymous, on_file<punch_hole>},
      {"MADV_REMOVE through an alias", not_anonymous, on_file<remove_through_alias>},
      {"MADV_REMOVE of shared anonymous memory", not_anonymous, remove_shared_anonymous},
      {"remap_file_pages", every_way | not_anonymous, on_file<rearrange_file>},
      {"shmdt", every_way | not_anonymous, detach_segment},
  };
  return routes;
}

}  // namespace pinyard::test
