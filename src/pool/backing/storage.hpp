// The mapped bytes behind a pool.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include <pinyard/pool.hpp>

#include "component/backing.hpp"
#include "component/component.hpp"
#include "os/kept_descriptor.hpp"
#include "os/mapping.hpp"
#include "pool/backing/draft_file.hpp"

namespace pinyard::pool {

// Aligned to a huge page and to its own page size. It stays in a forked child unless destroyed.
class Storage {
 public:
  Storage() noexcept = default;

  explicit operator bool() const noexcept { return static_cast<bool>(mapping_); }
  std::byte* base() const noexcept { return mapping_.data(); }
  std::size_t size() const noexcept { return size_; }
  std::size_t page_size() const noexcept { return page_size_; }
  int descriptor() const noexcept { return file_.get(); }  // -1 for private memory
  const os::DescriptorRef& file() const noexcept { return file_; }

  // Whether pages come as they are touched. Files and explicit huge pages are reserved whole, and
  // stay so: a page given back might not be there at the next touch, which is a SIGBUS.
  bool lazy() const noexcept { return lazy_; }

  // Gives a new file its path. Until then nobody else can open it. busy if the path exists.
  Result<void> publish();

  // Fills the holes of an opened file, such as a sparse copy. Changes none of its bytes.
  Result<void> secure_space();

  // Maps all of an opened file, as long as it is now, at a new address.
  Result<void> remap();

  // Makes an opened file at least this long, reserves it, and maps it at a new address.
  Result<void> grow(std::size_t size);

  // Returns the whole pages of a range to the system, in every member; they then read as zeroes.
  // Tells how many bytes that was: 0 unless lazy().
  std::size_t give_back(std::size_t offset, std::size_t size) noexcept;

  // Backs the whole huge pages of a range with such pages, if the kernel can. That makes a shared
  // range resident. Not for a pool that was asked to have small pages.
  // False if it cannot.
  bool prefer_huge(std::size_t offset, std::size_t size) noexcept;

 private:
  friend Result<Storage> reserve_storage(const PoolOptions&, std::size_t);
  friend Result<Storage> attach_storage(os::Descriptor, int);

  Result<void> map(std::size_t size, int protection);
  Result<void> place(const PoolOptions& options);
  Range whole_units(std::size_t offset, std::size_t size, std::size_t unit) const noexcept;

  component::Use<component::Backing> backing_;  // in the creator only
  os::KeptDescriptor file_;
  DraftFile draft_;
  os::Mapping mapping_;
  std::size_t size_ = 0;
  std::size_t page_size_ = 0;
  bool lazy_ = false;
};

// The unit to which reserve_storage() rounds. Fails if the options' page size cannot be had.
Result<std::size_t> storage_page_size(const PoolOptions& options);

// At least `size` bytes of zeroes, as the options ask; their own size and heap are ignored. For
// Memory::mmio: the first `size` bytes of the window at the path, or all of it for 0, untouched.
Result<Storage> reserve_storage(const PoolOptions& options, std::size_t size);

// These map a whole existing file, and change nothing in it.
Result<Storage> open_storage(std::string_view path, int protection = PROT_READ | PROT_WRITE);
Result<Storage> attach_storage(os::Descriptor file, int protection = PROT_READ | PROT_WRITE);

}  // namespace pinyard::pool
