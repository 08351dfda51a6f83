#include "watch/patch.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <span>
#include <tuple>

#include "os/fork_handlers.hpp"
#include "os/mapping.hpp"
#include "watch/arch/arch.hpp"
#include "watch/areas.hpp"
#include "watch/kernel.hpp"
#include "watch/stubs.hpp"

namespace pinyard::watch {
namespace {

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
