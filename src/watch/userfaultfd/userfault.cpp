#include "watch/userfaultfd/userfault.hpp"

#include <poll.h>

#include <span>
#include <tuple>

#include "os/kernel_abi.hpp"
#include "os/mapping.hpp"
#include "watch/events/areas.hpp"
#include "watch/events/kernel.hpp"

namespace pinyard::watch {
namespace {

// A request that changes no byte. The answer is EAGAIN while any change is under way, and ENOENT if
// the range is not within one registered area. Otherwise it is EINVAL; or, for a file in memory,
// whatever came of mapping pages that the file has already. Unlike UFFDIO_WRITEPROTECT, it splits
// no huge page.
long probe(int descriptor, Range range = {}) noexcept {
  uffdio_continue request{.range = {range.begin, range.size()}};
  return kernel(SYS_ioctl, descriptor, UFFDIO_CONTINUE, &request);
}

// Every unmap of watched memory waits for the reader. With a descriptor table of its own, it goes
// on even if the application closes descriptors that it does not know.
bool keep_only_descriptor(int kept) noexcept {
  const bool unshared = kernel(SYS_close_range, kept + 1, ~0U, CLOSE_RANGE_UNSHARE) == 0;
  if (unshared && kept > 0) kernel(SYS_close_range, 0, kept - 1, 0);
  return unshared;
}

constexpr int trial_events = 2;

Error kernel_too_old() noexcept {
  return fail(Errc::unsupported,
              "this kernel's userfaultfd cannot tell whether an unmap is under way; use Linux 5.19 "
              "or later");
}

Loss loss_in(const uffd_msg& message) noexcept {
  const auto& moved = message.arg.remap;
  const Range removed{message.arg.remove.start, message.arg.remove.end};
  switch (message.event) {
    case UFFD_EVENT_UNMAP: return {removed};
    case UFFD_EVENT_REMOVE: return {removed, true};
    case UFFD_EVENT_REMAP: return {Range::of(moved.from, moved.from != moved.to ? moved.len : 0)};
    default: return {};
  }
}

}  // namespace

Result<os::Descriptor> Userfault::open_descriptor() noexcept {
  const os::StandardFdsReserved reserved;
  const long opened = kernel(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
  if (opened == -EPERM || opened == -ENOSYS) {
    const auto error = static_cast<int>(-opened);
    return fail_native(errc_of(error), error,
                       "the userfaultfd system call is denied; allow it in the container's seccomp "
                       "profile, or set SystemCallFilter=userfaultfd for a service");
  }
  if (opened == -EINVAL) return kernel_too_old();
  if (opened < 0) return system_failure(static_cast<int>(-opened), "cannot open a userfaultfd");
  os::Descriptor descriptor{static_cast<int>(opened)};
  uffdio_api api{
      .api = UFFD_API,
      .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP};
  if (kernel(SYS_ioctl, descriptor.get(), UFFDIO_API, &api) != 0 ||
      (api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP) == 0) {
    return fail(Errc::unsupported,
                "this kernel's userfaultfd lacks write-protect mode; on aarch64, use Linux 6.10 or "
                "later");
  }
  return descriptor;
}

Result<void> Userfault::start() {
  auto descriptor = open_descriptor();
  PINYARD_TRY(descriptor);
  if (!descriptor_.identify(descriptor->get())) {
    return system_failure(errno, "cannot examine the userfaultfd");
  }
  auto pages = os::Mapping::create({.size = 2 * os::page_size(), .protection = PROT_NONE});
  PINYARD_TRY(pages);
  madvise(pages->data(), pages->size(), MADV_DONTFORK);  // which also keeps them from merging
  events_.libc_mappings().remove(pages->range());        // raw calls will unmap them
  reader_ready_.store(false);
  stopping_.store(false);
  pending_changes_seen_.store(0);
  auto reader = os::ServiceThread::start("pinyard-watch",
                                         [this, fd = descriptor->get()] { read_events(fd); });
  PINYARD_TRY(reader);
  reader_ = std::move(*reader);

  // A starting thread may allocate, so nothing is watched until it has become the reader.
  std::ignore =
      wait_until([this] { return reader_ready_.load(); }, std::chrono::nanoseconds::max());
  descriptor_.keep(descriptor->release());
  wakeup_page_ = pages->release();
  auto tested = test_self();
  if (!tested) stop();
  return tested;
}

// Moving a page makes two changes at once, and their events come in turn. Each must be seen as
// pending. Before Linux 5.15 a flag stood for their count, and the first to end cleared it: a
// strict hit could then pass an unmap that was still unreported.
Result<void> Userfault::test_self() noexcept {
  if (const int error = watch(wakeup_page_)) {
    return system_failure(error, "userfaultfd cannot watch anonymous memory");
  }
  const std::size_t page = os::page_size();
  const long moved = kernel(SYS_mremap, wakeup_page_.begin, page, 2 * page, MREMAP_MAYMOVE);
  if (moved < 0) return system_failure(static_cast<int>(-moved), "cannot move a trial page");
  const bool counts_changes = pending_changes_seen_.load() == trial_events;
  wakeup_page_.begin += page;
  kernel(SYS_munmap, moved, 2 * page);
  if (!counts_changes) return kernel_too_old();
  if (!await_events()) return fail(Errc::unsupported, "userfaultfd did not report a trial unmap");
  return {};
}

void Userfault::stop() noexcept {
  // Closing would do, if no child of a raw fork could still hold a copy; every unmap would then
  // wait for ever.
  AreaScan scan;
  for (auto area = scan.next(0); area; area = scan.next(area->range.end)) {
    if (!area->range.overlaps(wakeup_page_)) unwatch_if_ours(area->range);
  }
  stopping_.store(true);
  kernel(SYS_munmap, wakeup_page_.begin, wakeup_page_.size());
  reader_.join();
  descriptor_.close();
}

int Userfault::watch(Range area) const noexcept {
  uffdio_register request{.range = {area.begin, area.size()}, .mode = UFFDIO_REGISTER_MODE_WP};
  return static_cast<int>(-kernel(SYS_ioctl, descriptor_.get(), UFFDIO_REGISTER, &request));
}

bool Userfault::unwatch(Range area) const noexcept {
  uffdio_range request{area.begin, area.size()};
  return running() && kernel(SYS_ioctl, descriptor_.get(), UFFDIO_UNREGISTER, &request) == 0;
}

long Userfault::probe_when_quiet(Range range) const noexcept {
  long answer = 0;
  const auto answered = [&] { return (answer = probe(descriptor_.get(), range)) != -EAGAIN; };
  std::ignore = wait_until(answered, std::chrono::milliseconds{250});
  return answer;
}

bool Userfault::await_events() const noexcept { return probe_when_quiet({}) == -EINVAL; }

bool Userfault::await_events(Range watched) const noexcept {
  const std::size_t page = os::page_size();
  // ENOENT: either the part spans several areas, or SHM_REMAP has replaced some of it, which raises
  // no event. Halving it tells which.
  for (Range part = watched; !part.empty();) {
    const long answer = probe_when_quiet(part);
    if (answer == -EINVAL || answer == -EFAULT || answer == -EEXIST || answer == 0) {
      part = Range::of(part.end, 2 * part.size()).intersection(watched);
    } else if (answer != -ENOENT) {
      return false;
    } else if (part.size() > page) {
      part.end = part.begin + align_up(part.size() / 2, page);
    } else {
      events_.report({watched});
      return await_events();
    }
  }
  return true;
}

// It never allocates, waits for no lock and unmaps nothing: the thread it answers may hold any
// lock.
void Userfault::read_events(int descriptor) noexcept {
  const bool own_copy = keep_only_descriptor(descriptor);
  reader_ready_.store(true);
  for (bool working = true; working;) {
    // Until an event has come, the wakeup page cannot be relied on.
    timespec patience{.tv_nsec = 10'000'000};
    pollfd source{descriptor, POLLIN};
    const bool proven = pending_changes_seen_.load() != 0;
    kernel(SYS_ppoll, &source, 1, proven ? nullptr : &patience);
    working = source.revents != 0 ? report_messages(descriptor) : proven || !stopping_.load();
  }
  if (own_copy) kernel(SYS_close, descriptor);  // before glibc empties this thread's stack
}

bool Userfault::report_messages(int descriptor) noexcept {
  const bool testing = pending_changes_seen_.load() < trial_events;  // then one event at a time
  if (testing && probe(descriptor) == -EAGAIN) ++pending_changes_seen_;

  // read() lets the unmapping threads go on, so the gate must be shut first.
  const Events::InFlight in_flight{events_};
  std::array<uffd_msg, 16> messages{};
  const long bytes =
      kernel(SYS_read, descriptor, messages.data(), testing ? sizeof(uffd_msg) : sizeof messages);
  if (bytes < 0) return bytes == -EAGAIN || bytes == -EINTR || bytes == -ENOMEM;
  bool told_to_stop = false;
  for (const uffd_msg& message : std::span(messages).first(bytes / sizeof(uffd_msg))) {
    Loss loss = loss_in(message);
    const bool requested = events_.requested().overlap(loss.pages) != Overlap::none;
    if (!requested && !loss.pages.empty()) {
      on_needless_event_(loss.pages);
    }
    loss.unannounced = requested && message.event == UFFD_EVENT_UNMAP &&
                       (events_.gate() & shut::hooks_fall_short) == 0 &&
                       !events_.is_announced(loss.pages);
    events_.report(loss);
    // Until it is delivered, each further loss of these pages would count as requested too.
    if (requested && loss.still_mapped) events_.wakeup().wake_now();
    told_to_stop = told_to_stop || (stopping_.load() && loss.pages == wakeup_page_);
  }
  return !told_to_stop;
}

}  // namespace pinyard::watch
