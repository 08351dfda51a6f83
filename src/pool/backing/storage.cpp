#include "pool/backing/storage.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>

#include "base/failure.hpp"
#include "os/kernel_abi.hpp"
#include "os/pages.hpp"
#include "os/raw_syscall.hpp"
#include "pool/backing/backings.hpp"
#include "pool/backing/huge_pages.hpp"
#include "pool/backing/numa.hpp"
#include "pool/backing/space.hpp"

namespace pinyard::pool {
namespace {

constexpr std::size_t largest_storage = 64 * 1024 * GiB;

bool is_sealed_memfd(int file) noexcept {
  const int seals = ::fcntl(file, F_GET_SEALS);
  return seals >= 0 && (seals & F_SEAL_SHRINK) != 0;
}

Result<std::size_t> window_size(int file, std::string_view path, std::size_t wanted) {
  struct stat status {};
  if (::fstat(file, &status) != 0) return system_failure(errno, "cannot examine ", Quoted{path});
  const auto size = static_cast<std::size_t>(status.st_size);
  if (S_ISREG(status.st_mode) && wanted > size) {
    return fail(Errc::exhausted, "the window ", Quoted{path}, " has ", Size{size}, ", and ",
                Size{wanted}, " are asked for");
  }
  if (wanted == 0 && size == 0) {
    return fail(Errc::invalid, "the window ", Quoted{path}, " does not tell its size; give one");
  }
  return wanted != 0 ? wanted : size;
}

}  // namespace

Result<std::size_t> storage_page_size(const PoolOptions& options) {
  const std::size_t asked = options.page_size;
  if (options.memory == Memory::mmio) {
    if (asked <= os::page_size() && options.node == -1) return os::page_size();
    return Error::literal(Errc::invalid, "a window's device decides its page size and its node");
  }
  if (options.path.empty()) {
    if (asked == 0 || asked == os::page_size()) return os::page_size();
    PINYARD_TRY(check_huge_page_size(asked));
    return asked;
  }
  auto folder = open_folder_of(options.path);
  PINYARD_TRY(folder);
  const FileSystem system = file_system_of(folder->get());
  if (asked != 0 && asked != system.page_size) {
    return fail(Errc::unsupported, "the file system of ", Quoted{options.path}, " has pages of ",
                Size{system.page_size}, ", not ", Size{asked},
                "; a file has huge pages on a hugetlbfs that is mounted with that pagesize");
  }
  if (options.node != -1 && !system.in_memory) {
    return fail(Errc::unsupported, Quoted{options.path},
                " cannot be bound to a node; only files on tmpfs and hugetlbfs can");
  }
  return system.page_size;
}

Result<Storage> reserve_storage(const PoolOptions& options, std::size_t size) {
  if (size > largest_storage) {
    return fail(Errc::invalid, "a pool of ", Size{size}, " exceeds the limit of ",
                Size{largest_storage});
  }
  const bool window = options.memory == Memory::mmio;
  auto page_size = storage_page_size(options);
  PINYARD_TRY(page_size);
  if (options.node != -1) PINYARD_TRY(check_node(options.node));
  if (!window) size = align_up(size, *page_size);

  Storage storage;
  storage.page_size_ = *page_size;
  auto backing = choose_backing(options);
  PINYARD_TRY(backing);
  storage.backing_ = std::move(*backing);
  auto file = storage.backing_->make_file(options, size);
  PINYARD_TRY(file);
  storage.file_ = std::move(*file);
  if (window) {
    auto usable = window_size(storage.file_.get(), options.path, size);
    PINYARD_TRY(usable);
    PINYARD_TRY(storage.map(*usable, PROT_READ | PROT_WRITE));
    return storage;
  }
  if (!options.path.empty()) storage.draft_ = DraftFile{storage.file_.get(), options.path};

  if (auto mapped = storage.map(size, PROT_READ | PROT_WRITE); !mapped) {
    const bool short_of_pages = *page_size > os::page_size() && mapped.error().native() == ENOMEM;
    return short_of_pages ? too_few_huge_pages(size, *page_size, options.node) : mapped.error();
  }
  PINYARD_TRY(storage.place(options));
  return storage;
}

Result<Storage> open_storage(std::string_view path, int protection) {
  // O_NONBLOCK, lest a FIFO at that path hold us.
  auto file = os::open_file(path, O_NONBLOCK | ((protection & PROT_WRITE) ? O_RDWR : O_RDONLY));
  PINYARD_TRY(file);
  auto storage = attach_storage(std::move(*file), protection);
  if (!storage) return with_context(storage.error(), Quoted{path});
  return storage;
}

Result<Storage> attach_storage(os::Descriptor file, int protection) {
  struct stat status {};
  if (::fstat(file.get(), &status) != 0) return system_failure(errno, "cannot examine the pool");
  if (!S_ISREG(status.st_mode)) return Error::literal(Errc::invalid, "not a pool: not a file");
  if (status.st_size == 0) return Error::literal(Errc::corrupt, "not a pool: the file is empty");
  Storage storage;
  storage.page_size_ = file_system_of(file.get()).page_size;
  storage.lazy_ = storage.page_size_ == os::page_size() && is_sealed_memfd(file.get()) &&
                  !memory_is_accounted_strictly();
  storage.file_ = std::move(file);
  PINYARD_TRY(storage.map(static_cast<std::size_t>(status.st_size), protection));
  return storage;
}

Result<void> Storage::map(std::size_t size, int protection) {
  const bool huge = page_size_ > os::page_size();
  const int private_flags = huge ? MAP_HUGETLB | huge_page_flags(page_size_) : MAP_NORESERVE;
  auto mapping =
      os::Mapping::create({.size = size,
                           .fd = file_.get(),
                           .alignment = huge ? 0 : os::huge_page_size(),  // hugetlb aligns itself
                           .protection = protection,
                           .flags = file_ ? 0 : private_flags});
  PINYARD_TRY(mapping);
  mapping_ = std::move(*mapping);
  size_ = size;
  return {};
}

// The policy comes first, since it governs only pages that are made after it.
Result<void> Storage::place(const PoolOptions& options) {
  if (options.node != -1) PINYARD_TRY(bind_to_node(mapping_.range(), options.node));
  if (page_size_ > os::page_size())
    return populate_huge_pages(mapping_.range(), page_size_, options.node);
  if (options.page_size != 0) ::madvise(base(), size_, MADV_NOHUGEPAGE);
  errno = 0;
  const bool is_anonymous = !file_ || is_sealed_memfd(file_.get());
  if (options.elastic && !is_anonymous && errno != 0 && errno != EINVAL) {
    return system_failure(errno, "cannot read the seals of the pool's memory");
  }
  lazy_ = is_anonymous && (!file_ || !memory_is_accounted_strictly());
  return secure_space();
}

Result<void> Storage::publish() { return draft_.publish(file_.get()); }

Result<void> Storage::secure_space() {
  if (lazy_ || !file_) return {};
  return reserve_space(file_.get(), size_);
}

Result<void> Storage::remap() {
  const Result<std::size_t> size = os::file_size(file_.get());
  PINYARD_TRY(size);
  return map(*size, PROT_READ | PROT_WRITE);
}

Result<void> Storage::grow(std::size_t size) {
  if (size > size_) PINYARD_TRY(os::resize_file(file_.get(), align_up(size, page_size_)));
  PINYARD_TRY(remap());
  return secure_space();
}

Range Storage::whole_units(std::size_t offset, std::size_t size, std::size_t unit) const noexcept {
  PINYARD_ASSERT(fits(offset, size, size_));
  const std::uintptr_t begin = align_up(mapping_.range().begin + offset, unit);
  return {begin, std::max(begin, align_down(mapping_.range().begin + offset + size, unit))};
}

std::size_t Storage::give_back(std::size_t offset, std::size_t size) noexcept {
  const Range pages = whole_units(offset, size, page_size_);
  if (!lazy_ || pages.empty()) return 0;
  const int advice = file_ ? MADV_REMOVE : MADV_DONTNEED;
  return ::madvise(pages.pointer(), pages.size(), advice) == 0 ? pages.size() : 0;
}

bool Storage::prefer_huge(std::size_t offset, std::size_t size) noexcept {
  const Range units = whole_units(offset, size, os::huge_page_size());
  if (!lazy_ || units.empty()) return false;
  if (file_) return os::collapse_shared(units);
  return os::raw_syscall(SYS_madvise, static_cast<long>(units.begin),
                         static_cast<long>(units.size()), MADV_HUGEPAGE) == 0;
}

}  // namespace pinyard::pool
