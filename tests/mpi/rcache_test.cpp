// The rcache plug-in, through Open MPI's own interface.
#include "transport_double.hpp"

#include <liburing.h>
#include <opal/mca/installdirs/base/base.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <map>
#include <set>
#include <vector>

#include <pinyard/registrars/uring.hpp>

#include "base/lifetime.hpp"
#include "base/sanitizers.hpp"
#include "os/descriptor.hpp"
#include "support/pattern.hpp"
#include "support/restrictions.hpp"
#include "support/results.hpp"

namespace pinyard::test {
namespace {

const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));

std::byte* map_pages(std::size_t count, void* at = nullptr) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (at != nullptr ? MAP_FIXED : 0);
  return static_cast<std::byte*>(::mmap(at, count * page, PROT_READ | PROT_WRITE, flags, -1, 0));
}

// Pages that no cache merges.
std::byte* lone_page(std::size_t index) {
  static std::byte* const all = map_pages(512);
  return all + 2 * index * page;
}

void open_rcache() { open_framework(opal_rcache_base_framework); }

TEST(Rcache, TakesTheStockOnesPlace) {
  open_rcache();
  TransportDouble transport;
  const mca_base_component_t& component = transport.rcache->rcache_component->rcache_version;
  EXPECT_STREQ(component.mca_component_name, OPAL_MAJOR_VERSION < 5 ? "grdma" : "pinyard");
  EXPECT_TRUE(transport.is_served_by_pinyard());
}

TEST(Rcache, CanBeLeftOutInOpenMpi5) {
  if (OPAL_MAJOR_VERSION < 5) GTEST_SKIP() << "in Open MPI 4.1 it is the only grdma";
  set_mca("rcache", "^pinyard");
  open_rcache();
  EXPECT_FALSE(TransportDouble{}.is_served_by_pinyard());
}

TEST(Rcache, TakesThatPlaceAgainInALaterSession) {
  open_rcache();
  ASSERT_EQ(mca_base_framework_close(&opal_rcache_base_framework), OPAL_SUCCESS);
  ASSERT_EQ(mca_base_framework_open(&opal_rcache_base_framework, MCA_BASE_OPEN_DEFAULT),
            OPAL_SUCCESS);
  EXPECT_TRUE(TransportDouble{}.is_served_by_pinyard());
}

TEST(Rcache, DoesNotOpenInAnotherRelease) {
  open_framework(opal_installdirs_base_framework);
  static mca_base_component_t later =
      *opal_installdirs_base_framework.framework_static_components[0];
  static std::array<const mca_base_component_t*, 2> built_in{&later, nullptr};
  ++later.mca_project_release_version;
  opal_installdirs_base_framework.framework_static_components = built_in.data();
  testing::internal::CaptureStderr();
  open_rcache();
  EXPECT_NE(testing::internal::GetCapturedStderr().find("rebuild them"), std::string::npos);
  if (OPAL_MAJOR_VERSION >= 5) {
    EXPECT_FALSE(TransportDouble{}.is_served_by_pinyard());
  } else {
    EXPECT_THROW(TransportDouble{}, std::runtime_error);
  }
}

TEST(Rcache, RegistersWholePagesOnceAndCountsHolders) {
  open_rcache();
  TransportDouble transport;
  std::byte* memory = map_pages(3);
  TransportRecord* first = transport.hold(memory + 10, page);
  EXPECT_EQ(static_cast<void*>(first->base), memory);
  EXPECT_EQ(static_cast<void*>(first->bound), memory + 2 * page - 1);
  EXPECT_EQ(transport.hold(memory + page, 1), first);
  EXPECT_EQ(int{first->ref_count}, 2);
  transport.release(first);
  EXPECT_FALSE(transport.evict());
  transport.release(first);
  EXPECT_EQ(transport.use(memory, 0), 1);
  EXPECT_EQ(transport.pins, 1);
}

TEST(Rcache, EachAccessBitReachesTheTransport) {
  open_rcache();
  TransportDouble transport;
  for (int access = 0; access <= MCA_RCACHE_ACCESS_ANY; ++access) {
    TransportRecord* record = transport.hold(lone_page(access), page, 0, access);
    EXPECT_EQ(record->access_flags, access);
    transport.release(record);
  }
  const int read = MCA_RCACHE_ACCESS_REMOTE_READ;
  EXPECT_EQ(transport.use(lone_page(read | MCA_RCACHE_ACCESS_LOCAL_WRITE), page, 0, read), 4);
  EXPECT_EQ(transport.use(lone_page(MCA_RCACHE_ACCESS_ANY), page, 0, read), 17);
  EXPECT_EQ(transport.use(lone_page(read), page, 0, MCA_RCACHE_ACCESS_REMOTE_WRITE), 18);
}

TEST(Rcache, TheTransportsFlagsReachItAndKeepEntriesApart) {
  open_rcache();
  TransportDouble transport;
  std::set<int> serials{transport.use(lone_page(0), page)};
  for (const std::uint32_t flag : std::initializer_list<std::uint32_t>{
           MCA_RCACHE_FLAGS_SO_MEM, openmpi::accelerator_register, MCA_RCACHE_FLAGS_RESV0,
           MCA_RCACHE_FLAGS_RESV1, MCA_RCACHE_FLAGS_RESV2, MCA_RCACHE_FLAGS_RESV3}) {
    TransportRecord* record = transport.hold(lone_page(0), page, flag);
    EXPECT_EQ(record->flags_at_first, flag);
    EXPECT_TRUE(serials.insert(record->serial()).second) << flag;
    EXPECT_EQ(transport.use(lone_page(0), page, flag), record->serial());
    transport.release(record);
  }
  EXPECT_EQ(transport.use(lone_page(0), page, MCA_RCACHE_FLAGS_MOD_RESV0), 1);
}

// Its addresses may be mapped, as a driver's reserved ones are, but no munmap tells of a free.
TEST(Rcache, GpuMemoryThatNoDriverKnowsIsRegisteredEachTime) {
  open_rcache();
  TransportDouble transport;
  for (int serial = 1; serial <= 2; ++serial) {
    TransportRecord* record = transport.hold(lone_page(0), page, openmpi::accelerator_memory);
    EXPECT_EQ(record->flags_at_first, openmpi::accelerator_memory);
    EXPECT_EQ(record->serial(), serial);
    transport.release(record);
    EXPECT_EQ(transport.live, 0);
  }
}

TEST(Rcache, KeepsMemoryWhereUserfaultfdIsDenied) {
  deny_syscalls({SYS_userfaultfd}, EPERM);
  open_rcache();
  TransportDouble transport;
  std::byte* memory = map_pages(1);
  EXPECT_EQ(transport.use(memory, page), 1);
  const int cached = transport.use(memory, page);
  EXPECT_TRUE(under_sanitizer || cached == 1);  // a sanitizer's calls cannot be hooked
  ::munmap(memory, page);
  EXPECT_EQ(transport.use(map_pages(1, memory), page), cached + 1);
}

TEST(Rcache, BypassRegistersForItselfAlone) {
  open_rcache();
  TransportDouble transport;
  transport.use(lone_page(0), page);
  TransportRecord* own = transport.hold(lone_page(0), page, MCA_RCACHE_FLAGS_CACHE_BYPASS);
  EXPECT_EQ(own->serial(), 2);
  EXPECT_EQ(own->flags_at_first, MCA_RCACHE_FLAGS_CACHE_BYPASS);
  EXPECT_TRUE(transport.evict());
  EXPECT_EQ(transport.find(lone_page(0), page), 0);
  transport.release(own);
  EXPECT_EQ(transport.live, 0);
}

TEST(Rcache, PersistentEntriesAreNotEvicted) {
  open_rcache();
  TransportDouble transport;
  TransportRecord* record = transport.hold(lone_page(0), page, MCA_RCACHE_FLAGS_PERSIST);
  EXPECT_EQ(std::uint32_t{record->flags}, MCA_RCACHE_FLAGS_PERSIST);
  transport.release(record);
  EXPECT_FALSE(transport.evict());
  EXPECT_EQ(transport.use(lone_page(0), page), 1);
  transport.finalize();
  EXPECT_EQ(transport.live, 0);
}

TEST(Rcache, FindsEntriesOfAnyFlagsAndNeverRegisters) {
  open_rcache();
  TransportDouble transport;
  transport.use(lone_page(0), page);
  transport.use(lone_page(1), page, MCA_RCACHE_FLAGS_SO_MEM | MCA_RCACHE_FLAGS_RESV2);
  transport.use(lone_page(2), page, MCA_RCACHE_FLAGS_RESV0, MCA_RCACHE_ACCESS_ANY);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(transport.find(lone_page(i) + 1, 8), i + 1);
  EXPECT_EQ(transport.find(lone_page(0), page + 1), 0);
  EXPECT_EQ(transport.find(nullptr, page), 0);
  EXPECT_EQ(transport.pins, 3);
}

TEST(Rcache, AnInvalidatedEntryGoesAtItsRelease) {
  open_rcache();
  TransportDouble transport;
  TransportRecord* held = transport.hold(lone_page(0), page);
  transport.use(lone_page(1), page);
  transport.use(lone_page(2), page);
  EXPECT_EQ(transport.rcache->rcache_invalidate_range(transport.rcache, lone_page(0), 3 * page),
            OPAL_SUCCESS);
  EXPECT_EQ(transport.find(lone_page(1), page), 0);
  EXPECT_EQ(transport.find(lone_page(2), page), 3);
  EXPECT_EQ(transport.use(lone_page(0), page), 4);
  EXPECT_EQ(held->serial(), 1);
  transport.release(held);
  EXPECT_EQ(transport.live, 2);
}

TEST(Rcache, NamesakesEvictForEachOther) {
  open_rcache();
  TransportDouble first{"adapter"}, second{"adapter"}, stranger{"other"};
  first.use(lone_page(0), page);
  EXPECT_FALSE(stranger.evict());
  EXPECT_TRUE(second.evict());
  EXPECT_EQ(first.live, 0);

  first.use(lone_page(0), page);
  second.on_pin = [&](auto&) { return first.live > 0 ? OPAL_ERR_OUT_OF_RESOURCE : OPAL_SUCCESS; };
  EXPECT_EQ(second.status_of(lone_page(1), page), OPAL_SUCCESS);
}

TEST(Rcache, RefusalsKeepTheirStatus) {
  open_rcache();
  TransportDouble transport;
  EXPECT_EQ(transport.status_of(nullptr, page), OPAL_ERR_BAD_PARAM);
  EXPECT_EQ(transport.status_of(lone_page(0), SIZE_MAX), OPAL_ERR_BAD_PARAM);
  EXPECT_EQ(transport.status_of(lone_page(0), page, MCA_RCACHE_FLAGS_INVALID), OPAL_ERR_BAD_PARAM);
  EXPECT_EQ(transport.status_of(lone_page(0), page, 0, 0x10), OPAL_ERR_BAD_PARAM);
  for (const int status : {OPAL_ERR_OUT_OF_RESOURCE, OPAL_ERR_PERM}) {
    transport.on_pin = [status](auto&) { return status; };
    EXPECT_EQ(transport.status_of(lone_page(0), page), status);
  }
  EXPECT_EQ(transport.pins, 0);
}

TEST(Rcache, HonoursLeavePinnedOff) {
  set_mca("mpi_leave_pinned", "0");
  open_rcache();
  TransportDouble transport;
  TransportRecord* held = transport.hold(lone_page(0), page);
  EXPECT_EQ(transport.use(lone_page(0), page), 1);
  transport.release(held);
  EXPECT_EQ(transport.live, 0);
}

TEST(Rcache, ManualWatchingRestsOnOpenMpisHooks) {
  set_mca("rcache_grdma_watch", "manual");
  open_rcache();
  TransportDouble transport;
  std::byte* memory = map_pages(1);
  transport.use(memory, page);
  EXPECT_EQ(transport.live, under_sanitizer ? 0 : 1);  // without those hooks nothing may stay
  ::munmap(memory, page);
  EXPECT_EQ(transport.use(map_pages(1, memory), page), 2);
}

TEST(Rcache, FinalizeLeavesWhatIsHeld) {
  open_rcache();
  TransportDouble transport;
  transport.hold(lone_page(0), page);
  transport.use(lone_page(1), page);
  transport.finalize();
  EXPECT_EQ(transport.live, 1);
}

TEST(Rcache, ASingleThreadedTransportIsCalledOnItsOwnThread) {
  open_rcache();
  TransportDouble transport;
  transport.on_unpin = [own = std::this_thread::get_id()](auto&) {
    EXPECT_EQ(std::this_thread::get_id(), own);
  };
  for (int round = 0; round < 5; ++round) {
    std::byte* memory = map_pages(1);
    transport.use(memory, page);
    ::munmap(memory, page);
    std::this_thread::sleep_for(std::chrono::milliseconds{40});  // time for the janitor to act
  }
  EXPECT_LE(transport.live, 1);
}

TEST(Rcache, AHitUnpinsFreedMemoryForASingleThreadedTransport) {
  open_rcache();
  TransportDouble transport;
  std::byte* memory = map_pages(1);
  transport.use(lone_page(0), page);
  transport.use(memory, page);
  ::munmap(memory, page);
  EXPECT_EQ(transport.use(lone_page(0), page), 1);
  EXPECT_EQ(transport.live, 1);
}

TEST(Rcache, ThreadsEvictAtOnce) {
  open_rcache();
  opal_set_using_threads(true);
  TransportDouble transport;
  transport.on_pin = [&](auto&) {
    return transport.live >= 16 ? OPAL_ERR_OUT_OF_RESOURCE : OPAL_SUCCESS;
  };
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (std::size_t stride = 1; stride <= 7; stride += 2) {
    threads.emplace_back([&transport, stride] {
      for (std::size_t i = 0; i < 3000; ++i) {
        ASSERT_GT(transport.use(lone_page(i * stride % 64), page), 0);
        if (i % 8 == 0) transport.evict();
      }
    });
  }
  threads.clear();
  transport.finalize();
  EXPECT_EQ(transport.live, 0);
}

// io_uring pins pages as an adapter does, so a stale registration delivers the old bytes.
TEST(Rcache, APinnedReadSeesTheNewPages) {
  io_uring ring{};
  if (io_uring_queue_init(2, &ring, 0) != 0) GTEST_SKIP() << "io_uring is denied here";
  const AtScopeEnd end_ring{[&] { io_uring_queue_exit(&ring); }};
  UringRegistrar slots = must(UringRegistrar::create(ring, 16));
  std::map<void*, int> slot_of;
  open_rcache();
  TransportDouble transport;
  transport.on_pin = [&](TransportRecord& record) {
    slot_of[&record] = must(slots.pin({Buffer{record.base, page}, Access::local_write}));
    return OPAL_SUCCESS;
  };
  transport.on_unpin = [&](TransportRecord& record) { slots.unpin(slot_of.at(&record)); };

  std::byte* const memory = map_pages(1);
  const std::vector<std::function<void()>> ways_to_lose_pages{
      [&] { ::munmap(memory, page), map_pages(1, memory); },
      [&] { map_pages(1, memory); },
      [&] { ::madvise(memory, page, MADV_DONTNEED); },
      [&] { ::syscall(SYS_munmap, memory, page), map_pages(1, memory); },
      [&] { ::mremap(map_pages(1), page, page, MREMAP_MAYMOVE | MREMAP_FIXED, memory); },
  };
  const os::Descriptor file{::memfd_create("sink", 0)};
  std::vector<std::byte> written(page);
  for (std::size_t way = 0; way < ways_to_lose_pages.size(); ++way) {
    const int cached = transport.use(memory, page);
    ASSERT_EQ(transport.use(memory, page), cached);
    ways_to_lose_pages[way]();
    fill_pattern({memory, page}, way);

    TransportRecord* record = transport.hold(memory, page);
    io_uring_prep_write_fixed(io_uring_get_sqe(&ring), file.get(), memory,
                              static_cast<unsigned>(page), 0, slot_of.at(record));
    ASSERT_EQ(io_uring_submit_and_wait(&ring, 1), 1);
    io_uring_cq_advance(&ring, 1);
    transport.release(record);
    ASSERT_EQ(::pread(file.get(), written.data(), page, 0), page);
    EXPECT_TRUE(has_pattern(written, way)) << "way " << way;
  }
}

}  // namespace
}  // namespace pinyard::test
