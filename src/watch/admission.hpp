// Decides whether memory can be watched, and adds it to the watched set.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "watch/delivery.hpp"
#include "watch/events/areas.hpp"
#include "watch/events/kernel.hpp"
#include "watch/owned_ranges.hpp"
#include "watch/pruner.hpp"
#include "watch/sealed_files.hpp"
#include "watch/userfaultfd/userfault.hpp"

namespace pinyard::watch {

class Admission {
 public:
  Admission(Events& events, Delivery& delivery, Userfault& userfault, Pruner& pruner) noexcept
      : events_(events), delivery_(delivery), userfault_(userfault), pruner_(pruner) {}

  void open() noexcept;
  void close() noexcept { query_.close(); }

  // Watches every area that `pages` touches; whole, unless it was pruned, since a part splits it.
  Coverage admit(Range pages) noexcept;

  // Watches a pool's pages as far as the watchers can; the kernel refuses a file on a disk.
  void admit_owned(Range pages, OwnedRanges& owned) noexcept;

  // Sets shut::raw_calls if libc did not map these watched pages. Takes the dynamic loader's lock.
  void check_origin(Range pages) noexcept;

  // Notes pages that are mapped, unwatched, and new since their last loss. False for any others.
  [[nodiscard]] bool defer(Range pages) noexcept;

  // Safe inside a hook.
  [[nodiscard]] AreaScan scan() const noexcept { return AreaScan{query_.get()}; }
  [[nodiscard]] std::optional<Area> area_at(std::uintptr_t address) const noexcept {
    return scan().containing(address);
  }

 private:
  void await_late_news(Range pages) noexcept;
  Coverage admit_areas(Range pages) noexcept;
  Coverage request(Range pages) const noexcept;
  Coverage subscribe(Area& area, Range pages) const noexcept;
  void count_mappings_if_due() noexcept;

  Events& events_;
  Delivery& delivery_;
  Userfault& userfault_;
  Pruner& pruner_;
  KeptDescriptor query_;
  SealedFiles sealed_files_;  // used inside Delivery::edit()
  std::atomic<std::int64_t> admissions_until_count_{0};
};

}  // namespace pinyard::watch
