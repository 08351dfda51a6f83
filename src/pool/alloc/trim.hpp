// Returns the pages of free spans, and of their bookkeeping, to the system. A death in here harms
// nothing: nobody reads those pages.
#pragma once

#include "pool/alloc/core.hpp"

namespace pinyard::pool {

// Make it under the pool's lock. It spares registered pages.
class Trim {
 public:
  explicit Trim(Core& core) noexcept
      : core_(core), metadata_(core.metadata()), pins_(core.membership()) {}
  Trim(const Trim&) = delete;
  Trim& operator=(const Trim&) = delete;
  ~Trim();

  // `part` is of offsets in the extent: whole units of the free span.
  void give_back(const Span& span, Range part) noexcept;
  void give_back_all() noexcept;

  // The bytes of the extent that have ceased to be resident.
  [[nodiscard]] std::size_t given() const noexcept { return given_; }

 private:
  void give_back_extent(Range range) noexcept;
  void give_back_metadata(Range range) noexcept;
  bool give_back_storage(Range pages) noexcept;

  Core& core_;
  const Metadata& metadata_;
  PinFreeze pins_;
  std::size_t given_ = 0;
};

}  // namespace pinyard::pool
