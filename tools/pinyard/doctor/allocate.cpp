// Trials of pools.
#include <sys/statvfs.h>
#include <unistd.h>

#include <pinyard/pool.hpp>

#include "api/description.hpp"
#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "doctor/partner.hpp"
#include "doctor/trial.hpp"
#include "os/identity.hpp"
#include "os/pages.hpp"
#include "output.hpp"

namespace pinyard::tool {
namespace {

constexpr std::size_t trial_pool_size = 1 * MiB;
constexpr std::size_t trial_block_size = 64 * KiB;
constexpr std::size_t roomy_dev_shm = 256 * MiB;

void use_a_block(Pool pool) {
  const Block block = pool.allocate(trial_block_size).value();
  write_sample(block.buffer(), 1);
  expect_sample(block.buffer(), 1);
}

Finding try_shared_pool() {
  const Partner sender{[](const Line& parent) {
    Pool pool = Pool::attach(wire_of(parent.receive())).value();
    Block block = pool.allocate(trial_block_size).value();
    write_sample(block.buffer(), 2);
    pool.sender("doctor").value().send(block, {}).value();
    parent.send("sent");
  }};
  Pool pool = Pool::create({.size = trial_pool_size, .shared = true}).value();
  Receiver receiver = pool.receiver("doctor").value();
  sender.send(pool.descriptor());
  sender.receive();
  const Block block = receiver.receive({}).value();
  expect_sample(block.buffer(), 2);
  return {Verdict::works, "another process attached, and sent a block down a channel"};
}

Finding try_huge_pages() {
  const std::size_t huge = os::huge_page_size();
  use_a_block(Pool::create({.size = huge, .page_size = huge}).value());
  return {Verdict::works, concat("made a pool of ", Size{huge}, " pages")};
}

Finding try_transparent_huge_pages() {
  return {Verdict::works, api::query_shared_huge_pages().value()};
}

Finding try_dev_shm() {
  const std::string path = fmt::format("/dev/shm/pinyard-doctor-{:x}", os::random_word());
  Pool pool = Pool::create({.size = trial_pool_size, .path = path}).value();
  ::unlink(path.c_str());
  use_a_block(std::move(pool));

  struct statvfs space {};
  ::statvfs("/dev/shm", &space);
  const std::uint64_t room = std::uint64_t{space.f_bavail} * space.f_frsize;
  const std::string detail = fmt::format("made a pool there; {} is free", size_text(room));
  if (room >= roomy_dev_shm) return {Verdict::works, detail};
  return {Verdict::limited, detail,
          "a larger pool with a path there is refused; anonymous pools do not count against it"};
}

Finding try_cuda() {
  use_a_block(Pool::create({.size = trial_pool_size, .memory = Memory::cuda}).value());
  return {Verdict::works, "made a pool on device 0, and copied to and from it"};
}

}  // namespace

std::vector<Trial> allocate_trials() {
  return {
      {"shared pool", "allocate", try_shared_pool, "processes cannot share pools",
       "Mount /proc, and allow memfd_create and Unix sockets in the seccomp profile."},
      {"huge pages", "", try_huge_pages,
       "pools that ask for a huge page_size fail; the others use transparent huge pages where they "
       "can",
       "As root, `sysctl vm.nr_hugepages=512` sets 512 of them aside."},
      {"shmem THP", "", try_transparent_huge_pages,
       "the first touch of a large block of a shared pool is several times slower",
       "As root, write `advise` to /sys/kernel/mm/transparent_hugepage/shmem_enabled."},
      {"/dev/shm", "", try_dev_shm, "no pools with a path there; anonymous pools do not need it",
       "As root, run `mount -o remount,size=4G /dev/shm`; for a container, pass `--shm-size=4g`."},
      {"CUDA", "", try_cuda, "no GPU memory in pools, caches or transfers; host memory needs none",
       "Install NVIDIA's driver (libcuda.so.1), and build pinyard where cuda.h is found; for a "
       "container, pass `--gpus all`."},
  };
}

}  // namespace pinyard::tool
