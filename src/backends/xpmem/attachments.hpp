// One peer's share of the process's cache of attachments.
#pragma once

#include <memory>

#include "backends/xpmem/library.hpp"
#include "ranges/table.hpp"

namespace pinyard::backends::xpmem {

// Leave to attach a peer's segment. Releasing it would take its attachments away, so each keeps it.
class Permit {
 public:
  static Result<std::shared_ptr<const Permit>> get(const Library& library, Id segment);
  explicit Permit(const Library& from) noexcept : library{from} {}
  Permit(const Permit&) = delete;
  Permit& operator=(const Permit&) = delete;
  ~Permit();

  const Library& library;
  Id id = -1;
};

class Attachment {
 public:
  static Result<Attachment> create(std::shared_ptr<const Permit> permit, Range remote) noexcept;
  Attachment(Attachment&& other) noexcept = default;
  ~Attachment();

  // Where the owner's `address` lies here.
  std::byte* locate(std::uintptr_t address) const noexcept { return base_ + (address - begin_); }

 private:
  Attachment(std::shared_ptr<const Permit> permit, void* base, std::uintptr_t begin) noexcept
      : permit_{std::move(permit)}, base_{static_cast<std::byte*>(base)}, begin_{begin} {}

  std::shared_ptr<const Permit> permit_;
  std::byte* base_;
  std::uintptr_t begin_;
};

// An attachment follows its owner's own mapping and unmapping, so only the owner's end stales it.
class Attachments {
 public:
  using Held = ranges::Held<Attachment>;

  Attachments(std::shared_ptr<const Permit> permit, std::uintptr_t highest_address);
  Attachments(const Attachments&) = delete;
  Attachments& operator=(const Attachments&) = delete;
  ~Attachments() { retire(); }

  Result<Held> cover(Range remote) {
    if (Held found = table_.find(space_, remote)) [[likely]] {
      return found;
    }
    return attach(remote);
  }

  void retire() noexcept { table_.retire(space_); }
  void drop_idle() noexcept { (void)table_.evict_all(space_); }

 private:
  [[gnu::cold]] Result<Held> attach(Range remote);
  Range widened(Range pages) const;

  const std::shared_ptr<const Permit> permit_;
  const std::uintptr_t highest_address_;
  ranges::Table<Attachment>& table_;
  const ranges::Space space_;
};

}  // namespace pinyard::backends::xpmem
