// One segment's share of the process's cache of attachments.
#pragma once

#include <memory>

#include "backends/xpmem/library.hpp"
#include "ranges/table.hpp"

namespace pinyard::backends::xpmem {

// An export's part of its handle.
struct Segment {
  Id id = -1;   // -1: the export is empty
  Range pages;  // the owner's addresses; for all memory, up to the top of its stack
};

// The right to attach a segment. Releasing it would take its attachments away, so each keeps it.
class Permit {
 public:
  static Result<std::shared_ptr<const Permit>> get(const Library& library, const Segment& segment);
  Permit(const Library& from, Range of_segment) noexcept : library{from}, pages{of_segment} {}
  Permit(const Permit&) = delete;
  Permit& operator=(const Permit&) = delete;
  ~Permit();

  const Library& library;
  const Range pages;
  Id id = -1;
};

class Attachment {
 public:
  static Result<Attachment> create(std::shared_ptr<const Permit> permit, Range remote,
                                   bool writable) noexcept;
  Attachment(Attachment&& other) noexcept = default;
  ~Attachment();

  bool belongs_to(const Permit& permit) const noexcept { return permit_.get() == &permit; }
  // Where the owner's `address` lies here.
  std::byte* locate(std::uintptr_t address) const noexcept { return base_ + (address - begin_); }

 private:
  Attachment(std::shared_ptr<const Permit> permit, void* base, std::uintptr_t begin) noexcept
      : permit_{std::move(permit)}, base_{static_cast<std::byte*>(base)}, begin_{begin} {}

  std::shared_ptr<const Permit> permit_;
  std::byte* base_;
  std::uintptr_t begin_;
};

// An attachment follows its owner's own mapping and unmapping, so only the segment's end stales it.
class Attachments {
 public:
  using Held = ranges::Held<Attachment>;

  explicit Attachments(std::shared_ptr<const Permit> permit);
  Attachments(Attachments&& other) noexcept = default;
  ~Attachments();

  Result<Held> cover(Range remote, bool writable) const {
    // Spaces repeat after 2^31 segments.
    if (Held found = table_.find(space(writable), remote); found && found->belongs_to(*permit_))
        [[likely]] {
      return found;
    }
    return attach(remote, writable);
  }

 private:
  ranges::Space space(bool writable) const noexcept { return spaces_ + (writable ? 1 : 0); }
  [[gnu::cold]] Result<Held> attach(Range remote, bool writable) const;
  Range widened(Range pages, bool writable) const;

  std::shared_ptr<const Permit> permit_;
  ranges::Table<Attachment>& table_;
  ranges::Space spaces_;  // the first of two
};

}  // namespace pinyard::backends::xpmem
