// A shared pool of 6.4 GiB, or so many times that, whose blocks are never touched.
#include <vector>

#include <pinyard/pool.hpp>

#include "scale/job.hpp"

namespace bench {
namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20;

pinyard::Pool sparse_pool(const Job& job) {
  return pinyard::Pool::create({.size = 65536 * mebibyte * job.times() / 10, .shared = true})
      .value();
}

void allocate_many(Job& job, std::size_t usual_count, std::size_t size, std::size_t alignment) {
  pinyard::Pool pool = sparse_pool(job);
  job.time_each(usual_count * job.times(),
                [&](std::size_t) { pool.allocate(size, alignment).value().release(); });
}

void reclaim_blocks(Job& job) {
  const std::size_t count = 100'000 * job.times();
  pinyard::Pool pool = sparse_pool(job);
  // A member that leaves released blocks behind counts as dead.
  pinyard::Pool leaver = pinyard::Pool::attach(pool.descriptor()).value();
  for (std::size_t block = 0; block < count; ++block) leaver.allocate(1024).value().release();
  leaver.reset();
  job.time(count, [&] { job.expect(pool.reclaim().value() == count * 1024, "some are left"); });
}

void trim_pool(Job& job) {
  pinyard::Pool pool = sparse_pool(job);
  pool.allocate(64).value().buffer().writable_bytes().front() = std::byte{1};
  job.time(pool.extent().size() / mebibyte,
           [&] { job.expect(pool.trim().value() != 0, "nothing was given back"); });
}

}  // namespace

void add_pool_jobs() {
  add_job("small_blocks", [](Job& job) { allocate_many(job, 100'000, 1024, 0); });
  add_job("large_blocks", [](Job& job) { allocate_many(job, 800, 8 * mebibyte, 0); });
  add_job("aligned_blocks", [](Job& job) { allocate_many(job, 2000, 4096, 65536); });
  add_job("reclaim", reclaim_blocks);
  add_job("trim", trim_pool);
}

}  // namespace bench
