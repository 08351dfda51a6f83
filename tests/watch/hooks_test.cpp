// The patching itself: every site, at any alignment, under running threads; and its self-test.
#include <execinfo.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <thread>
#include <vector>

#include "base/format.hpp"
#include "os/kernel_abi.hpp"
#include "watch/events/areas.hpp"
#include "watch/fixture.hpp"
#include "watch/hooks/arch/code.hpp"
#include "watch/hooks/hooks.hpp"
#include "watch/hooks/patch.hpp"

namespace pinyard::test {
namespace {

namespace arch = watch::arch;
using watch::LibcFunction;

class Hooks : public testing::Test {
 protected:
  void SetUp() override { SKIP_WITHOUT_HOOKS(); }
};

Result<void> start_hooks() { return must(watch::start_watcher()).hooks; }

// Behind the hooks' back.
void write_code(std::uintptr_t address, std::span<const std::byte> code) {
  const Range text = Range::of(address, code.size()).rounded_out(pages(1));
  const auto size = static_cast<long>(text.size());
  ASSERT_EQ(call(Via::instruction, SYS_mprotect, text.pointer(), size, read_write | PROT_EXEC), 0);
  std::ranges::copy(code, arch::code_at<std::byte>(address));
  __builtin___clear_cache(arch::code_at<char>(text.begin), arch::code_at<char>(text.end));
  ASSERT_EQ(call(Via::instruction, SYS_mprotect, text.pointer(), size, PROT_READ | PROT_EXEC), 0);
}

// Both forms are called as syscall() is, and make madvise(0, 0, 0).
#if defined(__x86_64__)
constexpr std::size_t code_alignment = 1;
std::vector<unsigned char> sample_function(long number) {
  std::vector<unsigned char> code{0x48, 0x89, 0xf8, 0x31, 0xff};  // mov %rdi,%rax; xor %edi,%edi
  if (number == arch::any_call) {
    code.insert(code.end(), {0x4c, 0x8b, 0x4c, 0x24, 0x08});  // mov 8(%rsp),%r9
  } else {
    code.insert(code.end(), {0xb8, SYS_madvise, 0, 0, 0});
  }
  code.insert(code.end(), {0x0f, 0x05, 0xc3});
  return code;
}
#else
constexpr std::size_t code_alignment = 4;
std::vector<std::uint32_t> sample_function(long /*number*/) {
  return {0xaa0003e8, 0xd2800000, 0xd4000001, 0xd65f03c0};  // mov x8,x0; mov x0,#0; svc; ret
}
#endif

thread_local long intercepted_result = watch::run_in_place;

// Calls whatever function is current, and counts the wrong results.
struct Caller {
  using Function = long (*)(long, long, long, long, long, long, long);

  void await_a_call() const {
    for (const long before = calls; calls < before + 2;) std::this_thread::yield();
  }

  const std::atomic<Function>& function;
  std::atomic<long> calls{0};
  std::atomic<long> wrong{0};
  std::jthread thread{[this](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++calls) {
      if (const Function current = function) wrong += current(SYS_madvise, 0, 0, 0, 0, 0, 0) != 0;
    }
  }};
};

void expect_diversion(Bytes room, std::size_t offset, long number,
                      std::atomic<Caller::Function>& current, const Caller& caller) {
  const auto code = sample_function(number);
  const Range body = Range::of(&room[offset], std::span{code}.size_bytes());
  std::memcpy(body.pointer(), code.data(), body.size());
  __builtin___clear_cache(arch::code_at<char>(body.begin), arch::code_at<char>(body.end));
  const arch::Site site{arch::find_site(body, number), number, Range::of(room).begin};
  ASSERT_FALSE(site.code.empty());
  const auto function = reinterpret_cast<Caller::Function>(body.begin);
  current = function;
  caller.await_a_call();
  arch::write_stub(site);
  arch::divert(site);
  EXPECT_TRUE(arch::is_diverted(site));

  intercepted_result = 77;
  EXPECT_EQ(function(SYS_madvise, 0, 0, 0, 0, 0, 0), 77);
  intercepted_result = watch::run_in_place;
  EXPECT_EQ(function(SYS_madvise, 0, 0, 0, 0, 0, 0), 0);
  if (number == arch::any_call) {
    EXPECT_EQ(function(SYS_getpid, 0, 0, 0, 0, 0, 0), getpid());
  }
}

TEST_F(Hooks, DivertASiteAtAnyAlignmentWhileAThreadRunsIt) {
  watch::set_interceptor([](const watch::SystemCall&) noexcept { return intercepted_result; });
  std::atomic<Caller::Function> current{nullptr};
  Caller caller{current};
  for (const long number : {long{SYS_madvise}, arch::any_call}) {
    // Across a word, a cache line and a page.
    for (std::size_t offset = pages(1) - 24; offset < pages(1) + 8; offset += code_alignment) {
      SCOPED_TRACE(offset);
      const Bytes room = map(Via::libc, pages(2));  // never unmapped: the caller may be inside
      ASSERT_EQ(mprotect(room.data(), room.size(), read_write | PROT_EXEC), 0);
      expect_diversion(room, offset, number, current, caller);
    }
  }
  caller.await_a_call();
  EXPECT_EQ(caller.wrong, 0);
}

TEST_F(Hooks, PatchLibcWhileThreadsMapAndUnmap) {
  for (int round = 0; round < 10; ++round) {
    ASSERT_TRUE(in_child([] {
      std::atomic<int> rounds{0};
      const auto churn = [&](const std::stop_token& stop, Via via) {
        for (; !stop.stop_requested(); ++rounds) {
          const Bytes page = map(via, pages(1));
          ASSERT_EQ(posix_madvise(page.data(), page.size(), POSIX_MADV_NORMAL), 0);
          ASSERT_EQ(call(via, SYS_mremap, page.data(), std::ssize(page), std::ssize(page)),
                    reinterpret_cast<long>(page.data()));
          unmap(via, page);
        }
      };
      const std::jthread first{churn, Via::libc};
      const std::jthread second{churn, Via::syscall};
      while (rounds == 0) std::this_thread::yield();
      EXPECT_OK(start_hooks());
    }));
  }
}

// A new build of libc might inline one of these calls into some other function.
TEST_F(Hooks, LeaveNoSiteAnywhereInLibc) {
  ASSERT_OK(start_hooks());
  EXPECT_OK(watch::test_brk_hook());
  for (const LibcFunction& function : watch::survey().functions) {
    if (function.number == arch::any_call) continue;
    const Range text = watch::survey().functions.front().object.text;
#if defined(__x86_64__)
    const Range left = arch::find_site(text, function.number);
#else
    const auto load_number = static_cast<std::uint32_t>(0xd2800008 | function.number << 5);
    const Range left = arch::find_code(text, std::array{load_number, 0xd4000001U}, 4);
#endif
    EXPECT_TRUE(left.empty()) << function.name << " at offset " << left.begin - text.begin;
  }
}

TEST_F(Hooks, TheSelfTestNamesEachFunctionWhoseSiteIsMissed) {
  for (const LibcFunction& function : watch::survey().functions) {
    if (function.number == SYS_process_madvise && function.code.empty()) continue;
    EXPECT_TRUE(in_child([&] {
      const std::vector shipped(arch::code_at<std::byte>(function.code.begin),
                                arch::code_at<std::byte>(function.code.end));
      ASSERT_OK(start_hooks());
      write_code(function.code.begin, shipped);
      EXPECT_FAILS(function.number == SYS_brk ? watch::test_brk_hook() : watch::test_hooks(),
                   Errc::unsupported, concat("in ", function.name, " was not found"));
    })) << function.name;
  }
}

TEST_F(Hooks, AloneSeeAdviceGivenThroughPosixMadvise) {
  auto cache = snapshot_cache(enter(Mode::hooks_alone));
  const Plot plot{pages(1)};
  const auto held = must(cache.acquire(plot.bytes(), Access::all));
  ASSERT_FALSE(held.stale());
  ASSERT_EQ(posix_madvise(plot.bytes().data(), pages(1), MADV_FREE), 0);
  EXPECT_TRUE(held.stale());
}

// Reserves every free page of a range.
void fill_gaps(Range range) {
  for (std::uintptr_t address = range.begin; address < range.end;) {
    const auto area = watch::AreaScan{}.next(address);
    const std::uintptr_t end = std::min(area ? area->range.begin : UINTPTR_MAX, range.end);
    if (address < end) {
      call(Via::libc, SYS_mmap, reinterpret_cast<void*>(address), static_cast<long>(end - address),
           PROT_NONE, private_anonymous | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1);
    }
    address = area ? area->range.end : range.end;
  }
}

Range within_a_jump_of_libc() {
  const Range text = watch::survey().functions.front().object.text;
  const auto stack = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
  const std::uintptr_t end = text.end + arch::jump_reach + 64 * MiB;
  return Range{text.begin - arch::jump_reach - 64 * MiB,
               stack > text.end ? std::min(end, stack - 16 * MiB) : end}
      .rounded_out(pages(1));
}

TEST_F(Hooks, ReachTheirStubsWhenNewMappingsLandFarFromLibc) {
  fill_gaps({within_a_jump_of_libc().begin,
             align_down(watch::survey().functions.back().object.text.begin, pages(1))});
  EXPECT_OK(start_hooks());
}

TEST_F(Hooks, UseTheRestOfLibcsLastPageWhenNoOtherIsFree) {
  for (const LibcFunction& function : watch::survey().functions) {
    const std::uintptr_t end = function.object.text.end;
    const std::size_t sites = &function == &watch::survey().functions.back() ? 2 : 12;
    if (align_up(end, pages(1)) - end < sites * arch::stub_size) {
      GTEST_SKIP() << "this build of libc fills its last page";
    }
  }
  fill_gaps(within_a_jump_of_libc());
  auto cache = snapshot_cache(enter(Mode::hooks_alone));
  EXPECT_TRUE(follows_an_unmap(cache));
}

std::array<void*, 32> frames;
std::atomic<int> frame_count{0};

[[gnu::noinline]] void* sleep_in_syscall(const sigset_t& mask) {
  syscall(SYS_ppoll, nullptr, 0, nullptr, &mask, sizeof(std::uint64_t));
  return __builtin_return_address(0);
}

// As a profiler, a debugger or a crash handler would.
TEST_F(Hooks, ABacktracePassesThroughADivertedSyscall) {
  ASSERT_OK(start_hooks());
  backtrace(frames.data(), 1);  // loads the unwinder
  std::signal(SIGUSR1, [](int) { frame_count = backtrace(frames.data(), frames.size()); });
  sigset_t mask;
  sigemptyset(&mask);
  sigaddset(&mask, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &mask, nullptr);
  sigemptyset(&mask);
  raise(SIGUSR1);
  void* const caller = sleep_in_syscall(mask);
  EXPECT_EQ(std::count(frames.begin(), frames.begin() + frame_count, caller), 1);
}

// Whether the kernel checks the targets of indirect branches in this page.
bool is_guarded(std::uintptr_t address) {
  std::ifstream areas{"/proc/self/smaps"};
  Range area;
  for (std::string line; std::getline(areas, line);) {
    if (Range next; std::sscanf(line.c_str(), "%lx-%lx ", &next.begin, &next.end) == 2) area = next;
    if (area.contains(address) && line.starts_with("VmFlags:")) {
      return line.find(" bt") != std::string::npos;
    }
  }
  return false;
}

TEST_F(Hooks, KeepBranchTargetIdentificationOn) {
  const auto& functions = watch::survey().functions;
  const auto guarded_functions = [&] {
    return std::ranges::count_if(
        functions, [](const LibcFunction& function) { return is_guarded(function.code.begin); });
  };
  const auto before = guarded_functions();
  if (before == 0) GTEST_SKIP() << "this processor or this libc has no BTI";
  ASSERT_OK(start_hooks());
  EXPECT_EQ(guarded_functions(), before);
}

}  // namespace
}  // namespace pinyard::test
