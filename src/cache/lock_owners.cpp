#include "cache/lock_owners.hpp"

#include <sys/auxv.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <string>
#include <string_view>

#include "base/failure.hpp"
#include "os/descriptor.hpp"
#include "os/pages.hpp"
#include "os/raw_syscall.hpp"

namespace pinyard::cache {
namespace {

constinit std::atomic<bool> lacks_mlock2{false};  // some emulators do, and then there is no mark

// Raw calls, because sanitizers turn mlock() into nothing. The result is an errno.
int call_on(long number, Range pages, long argument = 0) noexcept {
  return static_cast<int>(-os::raw_syscall(number, static_cast<long>(pages.begin),
                                           static_cast<long>(pages.size()), argument, 0));
}

Range page_at(std::uintptr_t address) noexcept {
  return Range::of(address, 1).rounded_out(os::page_size());
}

std::uintptr_t middle_of(Range pages) noexcept {
  return pages.begin + align_down(pages.size() / 2, os::page_size());
}

// True only if the pages lie in one mapping, and so have the same flags. It asks to grow them in
// place over the first thread's stack, which must fail: with EFAULT if they lie in several.
bool is_one_mapping(Range pages) noexcept {
  const Range stack = page_at(getauxval(AT_RANDOM));
  if (pages.end > stack.begin) return false;
  const int error = call_on(SYS_mremap, pages, static_cast<long>(stack.end - pages.begin));
  return error == ENOMEM || error == EAGAIN;
}

// munlock() stops at the first hole. Halving finds the rest.
void unlock_across_holes(Range pages) noexcept {
  if (pages.empty() || call_on(SYS_munlock, pages) != ENOMEM) return;
  if (pages.size() <= os::page_size() || !has_lock(pages)) return;
  unlock_across_holes({pages.begin, middle_of(pages)});
  unlock_across_holes({middle_of(pages), pages.end});
}

// Marking the first page splits a locked mapping unless it bears the mark already. Nothing if the
// pages are too few, or too mixed, to tell in this way.
std::optional<bool> probe_mark(Range pages) noexcept {
  const Range first = page_at(pages.begin);
  if (pages == first || !is_one_mapping(pages) || call_on(SYS_mlock2, first, MLOCK_ONFAULT) != 0) {
    return std::nullopt;
  }
  if (is_one_mapping(pages)) return true;
  call_on(SYS_mlock, first);
  return false;
}

// In order of address. Linux prints the mark as "lf", and before 6.2 as "??".
Result<std::vector<Range>> read_unmarked_locks() {
  const Result<std::string> text = os::read_file("/proc/thread-self/smaps", GiB);
  PINYARD_TRY(text);
  std::vector<Range> locks;
  Range mapping;
  for (std::string_view rest = *text; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    const auto has = [&](std::string_view flag) { return line.find(flag) != line.npos; };
    const char* const end = line.data() + line.size();
    std::uintptr_t begin = 0;
    if (const char* dash = std::from_chars(line.data(), end, begin, 16).ptr;
        dash != end && *dash == '-') {
      mapping.begin = begin;
      std::from_chars(dash + 1, end, mapping.end, 16);
    } else if (line.starts_with("VmFlags:") && has(" lo") && !has(" lf") && !has(" ??")) {
      locks.push_back(mapping);
    }
  }
  return locks;
}

}  // namespace

// MS_INVALIDATE does nothing but tell that, even across holes.
bool has_lock(Range pages) noexcept { return call_on(SYS_msync, pages, MS_INVALIDATE) == EBUSY; }

Range first_unlocked(Range pages) noexcept {
  if (pages.empty() || !has_lock(pages)) return pages;
  if (pages.size() <= os::page_size() || is_one_mapping(pages)) return {};
  const Range lower = first_unlocked({pages.begin, middle_of(pages)});
  return lower.empty() ? first_unlocked({middle_of(pages), pages.end}) : lower;
}

// Nothing else locks the library's code.
bool is_process_locked() noexcept {
  return has_lock(page_at(reinterpret_cast<std::uintptr_t>(&has_lock)));
}

int lock_marked(Range pages) noexcept {
  const int error = call_on(SYS_mlock2, pages, MLOCK_ONFAULT);
  if (error == ENOSYS) {
    lacks_mlock2.store(true);
    return call_on(SYS_mlock, pages);
  }
  if (error != ENOMEM) return error;
  // A hole; or before Linux 5.18, pages that cannot be read, which are locked all the same.
  const bool bad = call_on(SYS_msync, pages, MS_ASYNC) == ENOMEM ||
                   (has_lock(pages) && os::populate(pages, false) == EFAULT);
  return bad ? EFAULT : error;
}

bool try_unlock_marked(Range pages) noexcept {
  return has_lock(pages) && probe_mark(pages).value_or(false) && call_on(SYS_munlock, pages) == 0;
}

void unlock_marked(Range pages) noexcept {
  if (!has_lock(pages)) return;
  if (const auto marked = lacks_mlock2.load() ? std::optional{true} : probe_mark(pages)) {
    if (*marked) unlock_across_holes(pages);
    return;
  }
  std::optional<std::vector<Range>> own;
  auto& locks = UnpinBatch::current_ != nullptr ? UnpinBatch::current_->unmarked_locks_ : own;
  if (!locks) {
    Result<std::vector<Range>> read = guarded(read_unmarked_locks);
    if (!read) return;  // the lock may be the program's
    locks = *std::move(read);
  }
  for (auto lock = std::ranges::upper_bound(*locks, pages.begin, {}, &Range::end);
       lock != locks->end() && lock->begin < pages.end; ++lock) {
    unlock_across_holes({pages.begin, lock->begin});
    pages.begin = lock->end;
  }
  unlock_across_holes(pages);
}

}  // namespace pinyard::cache
