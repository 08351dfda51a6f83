// The set of what has changed without the lock, and waits for a holder of the lock to look at it:
// spans of no thread in which a block was freed, references that ended, and abandoned thread slots.
//
// It is a tree of bitmaps, so adding and taking cost the same in a pool of any size. An entry is a
// hint: one too many is harmless, and recovery adds those that a dead member may have missed.
#pragma once

#include "pool/format/metadata.hpp"

namespace pinyard::pool {

class PendingSet {
 public:
  enum class Kind : std::uint8_t { span, reference, slot };
  struct Entry {
    Kind kind;
    std::uint32_t index;  // a span's is its first unit
  };

  explicit PendingSet(const Metadata& metadata) noexcept : metadata_(metadata) {}

  // Takes no lock. The change itself comes first, and is sequentially consistent.
  void add(Kind kind, std::uint32_t index) const noexcept;

  // Under the lock.
  [[nodiscard]] std::optional<Entry> take() const noexcept;

 private:
  [[nodiscard]] Entry entry_of(std::uint32_t leaf) const noexcept;
  void set(unsigned level, std::uint32_t bit) const noexcept;
  void clear(unsigned level, std::uint32_t bit) const noexcept;

  const Metadata& metadata_;
};

}  // namespace pinyard::pool
