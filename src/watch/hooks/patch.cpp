#include "watch/hooks/patch.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <span>
#include <tuple>

#include "os/fork_handlers.hpp"
#include "os/mapping.hpp"
#include "watch/events/areas.hpp"
#include "watch/events/kernel.hpp"
#include "watch/hooks/arch/arch.hpp"

extern "C" {
[[gnu::visibility("hidden"), gnu::used]] std::atomic<pinyard::watch::Interceptor>
    pinyard_interceptor;
}

namespace pinyard::watch {
namespace {

std::size_t distance(std::uintptr_t a, std::uintptr_t b) noexcept {
  return std::max(a, b) - std::min(a, b);
}

// The page lies at the end of its gap that is nearer the site, out of the way of a growing stack or
// heap.
std::uintptr_t nearest_free_page(std::uintptr_t site) noexcept {
  std::uintptr_t nearest = 0;
  std::uintptr_t gap = 0;
  AreaScan scan;
  for (auto area = scan.next(0); area; area = scan.next(gap)) {
    const std::uintptr_t page = gap > site ? gap : area->range.begin - os::page_size();
    if (gap < area->range.begin && distance(page, site) < distance(nearest, site)) nearest = page;
    gap = area->range.end;
  }
  return nearest;
}

// The kernel's own choice is often next to the libraries. Otherwise another thread may take the
// page that we found first.
long map_page_near(std::uintptr_t site, Range text) noexcept {
  for (int attempt = 0; attempt < 4; ++attempt) {
    const long page = kernel(SYS_mmap, attempt == 0 ? 0 : nearest_free_page(site), os::page_size(),
                             PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page < 0 || text.hull(Range::of(page, os::page_size())).size() < arch::jump_reach) {
      return page;
    }
    kernel(SYS_munmap, page, os::page_size());
  }
  return -ENOSPC;
}

// Finds room for stubs within a jump's reach of their sites. Safe inside a hook.
class StubSpace {
 public:
  // The address of arch::stub_size bytes of read-only code, which are never given back; or -errno.
  // `text` is the segment that holds the site.
  long take(std::uintptr_t site, Range text) noexcept;

 private:
  struct Room {
    std::uintptr_t owner = 0;  // the start of the segment that it serves
    Range unused;
  };
  std::array<Room, 2> rooms_{};  // libc's and the loader's
};

long StubSpace::take(std::uintptr_t site, Range text) noexcept {
  const auto room = std::ranges::find_if(
      rooms_, [&](const Room& each) { return each.owner == text.begin || each.owner == 0; });
  if (room == rooms_.end()) return -ENOSPC;
  if (room->owner == 0) {
    const long page = map_page_near(site, text);
    if (page < 0 && page != -ENOSPC) return page;
    // Large libraries can fill all that a jump reaches. The rest of the segment's last page is
    // unused.
    const Range padding{align_up(text.end, 8), align_up(text.end, os::page_size())};
    *room = {text.begin, page < 0 ? padding : Range::of(page, os::page_size())};
  }
  if (room->unused.size() < arch::stub_size) return -ENOSPC;
  room->unused.begin += arch::stub_size;
  return static_cast<long>(room->unused.begin - arch::stub_size);
}

constexpr int read_and_run = PROT_READ | PROT_EXEC;

// The code is shared with forked children, and so is this record of it.
struct PatchedCode {
  std::atomic_flag busy;           // guards all below, and the code's protection
  std::atomic<bool> known{false};  // `functions` is set, and never changes again
  LibcFunctions functions{};
  StubSpace stub_space;
  std::size_t site_count = 0;
  std::array<arch::Site, 32> site_slots{};

  std::span<const arch::Site> sites() const noexcept { return {site_slots.data(), site_count}; }
};
constinit PatchedCode patched;

void lock_code() noexcept {
  std::ignore =
      wait_until([] { return !patched.busy.test_and_set(); }, std::chrono::nanoseconds::max());
}
void unlock_code() noexcept { patched.busy.clear(); }

[[gnu::constructor]] void keep_fork_from_patching() noexcept {
  static constexpr os::ForkHandlers handlers{lock_code, unlock_code, unlock_code};
  os::set_fork_handlers(os::ForkStep::libc_code, handlers);
}

// A signal handler must not run into a half-written site on the thread that would finish it.
class CodeLock {
 public:
  CodeLock() noexcept {
    const std::uint64_t all = ~std::uint64_t{0};
    kernel(SYS_rt_sigprocmask, SIG_SETMASK, &all, &signals_, sizeof all);
    lock_code();
  }
  CodeLock(const CodeLock&) = delete;
  CodeLock& operator=(const CodeLock&) = delete;
  ~CodeLock() {
    unlock_code();
    kernel(SYS_rt_sigprocmask, SIG_SETMASK, &signals_, 0, sizeof signals_);
  }

 private:
  std::uint64_t signals_ = 0;
};

bool code_is_writable(std::uintptr_t address) noexcept {
  const auto area = AreaScan().containing(address);
  return area && area->writable;
}

long protect_code(Range range, int rights) noexcept {
  const Range pages = range.rounded_out(os::page_size());
  return kernel(SYS_mprotect, pages.begin, pages.size(), rights);
}

// Other threads keep running the code. If it was writable before, a neighbour relies on that.
long rewrite(Range code, int rights, void (*write)(const arch::Site&), const arch::Site& site) {
  const bool was_writable = code_is_writable(code.begin);
  if (const long status = protect_code(code, rights | PROT_WRITE); status < 0) return status;
  write(site);
  return was_writable ? 0 : protect_code(code, rights);
}

// A site that a neighbour has restored keeps its stub.
long divert(Range code, const LibcFunction& function, int rights) noexcept {
  const auto index =
      std::ranges::find(patched.sites(), code, &arch::Site::code) - patched.sites().begin();
  if (index == std::ssize(patched.site_slots)) return -ENOSPC;
  arch::Site& site = patched.site_slots[index];
  if (index == std::ssize(patched.sites())) {
    const long stub = patched.stub_space.take(code.begin, function.object.text);
    if (stub < 0) return stub;
    site = {code, function.number, static_cast<std::uintptr_t>(stub)};
    const long status = rewrite(Range::of(stub, arch::stub_size), rights, arch::write_stub, site);
    if (status < 0) return status;
    ++patched.site_count;
  }
  return rewrite(code, rights, arch::divert, site);
}

// A site that is not found here fails the self-test later.
long divert_sites(const LibcFunction& function, int rights) noexcept {
  for (Range rest = function.code;;) {
    const Range site = arch::find_site(rest, function.number);
    if (site.empty()) return 0;
    if (const long status = divert(site, function, rights); status < 0) return status;
    rest.begin = site.end;
  }
}

// Branch protection must survive our patch, but not come back after a neighbour's, whose jump may
// have replaced a landing pad. Any mprotect splits the mapping, so one piece is as it was loaded.
int rights_of(const ObjectCode& object) noexcept {
  if (object.branch_protection == 0) return read_and_run;
  const auto area = AreaScan().containing(object.text.begin);
  const bool as_loaded = area && area->range.contains(object.text);
  return as_loaded ? read_and_run | object.branch_protection : read_and_run;
}

}  // namespace

void set_interceptor(Interceptor interceptor) noexcept { pinyard_interceptor.store(interceptor); }

int patch_libc(const LibcFunctions& functions) noexcept {
  const CodeLock lock;
  if (!patched.known.load()) {
    patched.functions = functions;
    patched.known.store(true);
  }
  Range text;
  int rights = 0;
  for (const LibcFunction& function : patched.functions) {
    if (function.object.text != text) rights = rights_of(function.object);
    text = function.object.text;
    if (const long status = divert_sites(function, rights); status < 0) {
      return static_cast<int>(-status);
    }
  }
  return 0;
}

bool touches_patched_code(Range range) noexcept {
  return patched.known.load() &&
         std::ranges::any_of(patched.functions, [&](const LibcFunction& function) {
           return function.code.overlaps(range);
         });
}

long protect_patched_code(const SystemCall& call) noexcept {
  const CodeLock lock;
  const long result = call.run();
  const auto rights = static_cast<int>(call.arguments[2]);
  if (result != 0 || (rights & (read_and_run | PROT_WRITE)) != read_and_run) return result;
  for (const LibcFunction& function : patched.functions) divert_sites(function, read_and_run);
  return result;
}

bool patched_code_is_writable() noexcept {
  const CodeLock lock;
  return std::ranges::any_of(patched.functions, [](const LibcFunction& function) {
    return !function.code.empty() && code_is_writable(function.code.begin);
  });
}

bool is_diverted(long number) noexcept {
  const CodeLock lock;
  const auto* function = std::ranges::find(patched.functions, number, &LibcFunction::number);
  return std::ranges::any_of(patched.sites(), [&](const arch::Site& site) {
    return function->code.contains(site.code) && arch::is_diverted(site) &&
           !arch::begins_with_jump({function->code.begin, site.code.begin});
  });
}

}  // namespace pinyard::watch
