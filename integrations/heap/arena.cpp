#include "arena.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <ucontext.h>

#include <cstring>

#include "next.hpp"
#include "os/kernel_abi.hpp"
#include "os/raw_syscall.hpp"

namespace pinyard::heap {
namespace {

using os::as_argument;
using os::raw_syscall;

constexpr std::size_t dumped_step = 4 * MiB;

bool is_swap_in_use() noexcept {
  struct sysinfo memory {};
  return raw_syscall(SYS_sysinfo, as_argument(&memory)) != 0 || memory.freeswap != memory.totalswap;
}

// For work that replaces the pages of the caller's own stack.
template <class Work>
bool on_spare_stack(Work work) noexcept {
  constexpr std::size_t size = 256 * KiB;
  [[gnu::tls_model("initial-exec")]] static thread_local Work* current;
  std::byte* const stack = map_zeroes(size);
  if (stack == nullptr) return false;
  auto* const contexts = reinterpret_cast<ucontext_t*>(stack);
  ::getcontext(&contexts[0]);
  contexts[0].uc_stack = {.ss_sp = &contexts[2], .ss_size = size - 2 * sizeof(ucontext_t)};
  contexts[0].uc_link = &contexts[1];
  current = &work;
  ::makecontext(
      &contexts[0], [] { (*current)(); }, 0);
  ::swapcontext(&contexts[1], &contexts[0]);
  current = nullptr;
  call_on(SYS_munmap, Range::of(stack, size));
  return true;
}

}  // namespace

void copy_unless_zero(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  const std::size_t page = os::page_size();
  for (std::size_t at = 0; at < size; at += page) {
    if (from[at] != std::byte{0} || std::memcmp(from + at, from + at + 1, page - 1) != 0) {
      std::memcpy(to + at, from + at, page);
    }
  }
}

long call_on(long number, Range range, long third, long fourth, long fifth) noexcept {
  return raw_syscall(number, as_argument(range.pointer()), static_cast<long>(range.size()), third,
                     fourth, fifth);
}

std::byte* map_zeroes(std::size_t size) noexcept {
  const long address = call_on(SYS_mmap, {0, size}, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
  if (address < 0) return nullptr;
  auto* const zeroes = reinterpret_cast<std::byte*>(address);
  call_on(SYS_madvise, Range::of(zeroes, size), MADV_NOHUGEPAGE);  // they are written sparsely
  return zeroes;
}

void apply_state(Range pages, std::uint8_t state) noexcept {
  if ((state & protection_bits) != 0) {
    call_on(SYS_mprotect, pages,
            ((state & PageBit::unreadable) != 0 ? 0 : PROT_READ) |
                ((state & PageBit::unwritable) != 0 ? 0 : PROT_WRITE) |
                ((state & PageBit::executable) != 0 ? PROT_EXEC : 0));
  }
  if ((state & PageBit::wiped_on_fork) != 0) call_on(SYS_madvise, pages, MADV_WIPEONFORK);
  if ((state & PageBit::left_on_fork) != 0) call_on(SYS_madvise, pages, MADV_DONTFORK);
}

// The pool's file, which the program can neither protect nor unmap. It is reached by a descriptor
// where one can be had, and otherwise by a second mapping.
class Arena::Contents {
 public:
  explicit Contents(const Arena& arena) noexcept : arena_{arena} {}
  Contents(const Contents&) = delete;
  Contents& operator=(const Contents&) = delete;
  ~Contents() {
    if (file_ >= 0) raw_syscall(SYS_close, file_);
    if (!alias_.empty()) call_on(SYS_munmap, alias_);
  }

  // For reading only, so that no harm comes if it takes the number of a closed standard output.
  long open() noexcept {
    const auto* path = arena_.shared_.path.data();
    constexpr std::string_view name = "/memfd:pinyard-pool";
    std::array<char, name.size()> target{};  // after stop(), another thread may get the worker's id
    raw_syscall(SYS_readlinkat, AT_FDCWD, as_argument(path), as_argument(target.data()),
                name.size());
    if (std::string_view{target.data(), target.size()} != name) return -ENOENT;
    file_ = raw_syscall(SYS_openat, AT_FDCWD, as_argument(path), O_RDONLY | O_CLOEXEC);
    return file_;
  }

  // Where the run is in a new mapping, or null. It grows from the states, which come first.
  std::byte* map(Run run) noexcept {
    const auto states = reinterpret_cast<std::uintptr_t>(arena_.states());
    const Range pages = arena_.range_of(run);
    call_on(SYS_munlock, Range::of(states, 1));  // or the new mapping would be filled
    const long address = call_on(SYS_mremap, {states, states},
                                 static_cast<long>(pages.end - states), MREMAP_MAYMOVE);
    if (address < 0) return nullptr;
    alias_ = Range::of(static_cast<std::uintptr_t>(address), pages.end - states);
    return reinterpret_cast<std::byte*>(alias_.end - pages.size());
  }

  // Calls visit(offset in the run, size) for each stretch of the open file that holds data.
  template <class Visit>
  bool for_each_extent(Run run, Visit visit) const noexcept {
    const off_t begin = arena_.offset_of(run.first);
    const off_t end = arena_.offset_of(run.end());
    for (off_t at = begin; at < end;) {
      const long data = raw_syscall(SYS_lseek, file_, at, SEEK_DATA);
      if (data == -ENXIO || data >= end) break;
      at = std::min<off_t>(end, raw_syscall(SYS_lseek, file_, data, SEEK_HOLE));
      if (data < 0 || at < data || !visit(data - begin, at - data)) return false;
    }
    return true;
  }

  bool read(off_t offset, std::byte* to, long size) const noexcept {
    for (long done = 0, read = 0; done < size; done += read) {
      read = raw_syscall(SYS_pread64, file_, as_argument(to + done), size - done, offset + done);
      if (read <= 0) return false;
    }
    return true;
  }

 private:
  const Arena& arena_;
  long file_ = -1;
  Range alias_;
};

bool Arena::open(std::size_t size) noexcept {
  const std::size_t count = size / os::page_size();
  std::byte* const tags = map_zeroes(count * sizeof(Runs::Tag));
  if (tags == nullptr) return false;
  const auto shared = service::make_shared_pages(size, alignment);
  if (!shared) {
    call_on(SYS_munmap, Range::of(tags, count * sizeof(Runs::Tag)));
    return false;
  }
  shared_ = *shared;
  shift_ = std::countr_zero(os::page_size());
  runs.init(reinterpret_cast<Runs::Tag*>(tags), static_cast<Page>(count));
  return true;
}

Run Arena::run_of(Range touched) const noexcept {
  const Range inside = touched.rounded_out(os::page_size()).intersection(range_of(ever_used()));
  if (inside.empty()) return {};
  return {page_of(inside.begin), page_of(inside.end) - page_of(inside.begin)};
}

void Arena::begin_use(Run run) noexcept {
  std::memset(states() + run.first, PageBit::in_block, run.pages);
  const Range before = range_of(ever_used());
  const Range now = range_of(run);
  if (now.end <= before.end) return;
  // Blocks belong in a core dump. The rest stays out, since dumping a shared page allocates it.
  const Range added{before.end, std::min(range().end, align_up(now.end, dumped_step))};
  call_on(SYS_madvise, added, MADV_DODUMP);
  high_water_.store(page_of(added.end));
}

std::uint8_t Arena::end_use(Run run) noexcept {
  std::uint8_t all = 0;
  for (const std::uint8_t state : std::span{states() + run.first, run.pages}) all |= state;
  std::memset(states() + run.first, 0, run.pages);
  return all;
}

void Arena::change_states(Run run, std::uint8_t cleared, std::uint8_t set) noexcept {
  for (std::uint8_t& state : std::span{states() + run.first, run.pages}) {
    for (std::uint8_t seen = state; (seen & PageBit::in_block) != 0;) {
      const auto wanted = static_cast<std::uint8_t>((seen & ~cleared) | set);
      // Pairs with the fence after a peer's copy: it sees the mark, or we see its bytes.
      if (__atomic_compare_exchange_n(&state, &seen, wanted, true, __ATOMIC_SEQ_CST,
                                      __ATOMIC_SEQ_CST)) {
        break;
      }
    }
  }
}

// By the program's own madvise(), which is where UCX, Open MPI and libfabric listen.
bool Arena::give_back(Run run) noexcept {
  const Range pages = range_of(run);
  if (::madvise(pages.pointer(), pages.size(), MADV_REMOVE) == 0) return true;
  call_on(SYS_munlock, pages);
  return ::madvise(pages.pointer(), pages.size(), MADV_REMOVE) == 0;
}

void Arena::retire(Run run) noexcept {
  const Range pages = range_of(run);
  if (!inherited) {
    const Run marked = run_of(pages);
    std::memset(states() + marked.first, PageBit::replaced, marked.pages);
  }
  ::munmap(pages.pointer(), pages.size());
}

bool Arena::punch(Run run) noexcept {
  if (is_plain(run) && call_on(SYS_madvise, range_of(run), MADV_REMOVE) == 0) return true;
  Contents contents{*this};
  std::byte* const alias = contents.map(run);
  return alias != nullptr &&
         call_on(SYS_madvise, Range::of(alias, range_of(run).size()), MADV_REMOVE) == 0;
}

bool Arena::copy_data(Run run, std::byte* to) const noexcept {
  Contents contents{*this};
  if (contents.open() >= 0) {
    return contents.for_each_extent(run, [&](long offset, long size) {
      const Range target = Range::of(to + offset, size).rounded_out(os::page_size());
      call_on(SYS_madvise, target, MADV_POPULATE_WRITE);  // faster than a fault for each page
      return contents.read(offset_of(run.first) + offset, to + offset, size);
    });
  }
  const std::byte* const from = contents.map(run);
  if (from == nullptr) return false;
  const std::size_t page = os::page_size();
  std::array<unsigned char, 512> resident;
  for (std::size_t first = 0; first < run.pages; first += resident.size()) {
    const std::size_t count = std::min(resident.size(), run.pages - first);
    const long failed = call_on(SYS_mincore, Range::of(from + first * page, count * page),
                                as_argument(resident.data()));
    if (failed != 0 || is_swap_in_use()) resident.fill(1);  // a page in swap looks like a hole
    for (std::size_t i = 0, at = first * page; i < count; ++i, at += page) {
      if ((resident[i] & 1U) != 0) copy_unless_zero(to + at, from + at, page);
    }
  }
  return true;
}

std::size_t Arena::resident_bytes() const noexcept {
  Contents contents{*this};
  struct stat status {};
  const long file = contents.open();
  if (file < 0 || ::fstat(static_cast<int>(file), &status) != 0) return 0;
  return static_cast<std::size_t>(status.st_blocks) * 512;
}

bool Arena::make_private(Run run) noexcept {
  bool any = false;
  for_each_shared_run(states(), run, [&any](Run, std::uint8_t) { any = true; });
  if (!any) return true;
  Contents contents{*this};
  const long file = contents.open();
  bool made = true;
  if (file < 0) return on_spare_stack([&] { made = make_anonymous(run); }) && made;

  for_each_shared_run(states(), run, [&](Run part, std::uint8_t state) {
    const Range pages = range_of(part);
    change_states(part, 0, PageBit::replaced);
    if (next().mmap(pages.pointer(), pages.size(), PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, static_cast<int>(file),
                    offset_of(part.first)) == MAP_FAILED) {
      change_states(part, PageBit::replaced, 0);
      made = false;
      return;
    }
    // A write gives the mapping its own copy of a page, which a hole in the file then leaves alone.
    const Page step = pages_moved_at_once(part);
    for (Page first = part.first; first < part.end(); first += step) {
      const Run piece{first, std::min(step, part.end() - first)};
      auto* const bytes = static_cast<char*>(range_of(piece).pointer());
      const bool copied = contents.for_each_extent(piece, [&](long offset, long size) {
        for (long at = offset; at < offset + size; at += 1L << shift_) {
          __atomic_fetch_add(bytes + at, 0, __ATOMIC_SEQ_CST);
        }
        return true;
      });
      if (copied) punch(piece);
    }
    apply_state(pages, state);
  });
  return made;
}

bool Arena::make_anonymous(Run run) noexcept {
  bool made = true;
  for_each_shared_run(states(), run, [&](Run part, std::uint8_t state) {
    const Range pages = range_of(part);
    std::byte* const copy = map_zeroes(pages.size());
    change_states(part, 0, PageBit::replaced);
    if (copy != nullptr && copy_data(part, copy) &&
        next().mremap(copy, pages.size(), pages.size(), MREMAP_MAYMOVE | MREMAP_FIXED,
                      pages.pointer()) != MAP_FAILED) {
      apply_state(pages, state);
      punch(part);
      return;
    }
    change_states(part, PageBit::replaced, 0);
    if (copy != nullptr) call_on(SYS_munmap, Range::of(copy, pages.size()));
    made = false;
  });
  return made;
}

}  // namespace pinyard::heap
