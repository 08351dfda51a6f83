// Decides whether memory can be watched, and adds it to the watched set.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "watch/areas.hpp"
#include "watch/delivery.hpp"
#include "watch/kept_descriptor.hpp"
#include "watch/userfault.hpp"

namespace pinyard::watch {

class Intake {
 public:
  Intake(Delivery& delivery, Userfault& userfault) noexcept
      : delivery_(delivery), userfault_(userfault) {}

  void open() noexcept;
  void close() noexcept { query_.close(); }

  // Watches every area that `pages` touches, whole: a part would split the area.
  Coverage admit(Range pages) noexcept;

  // Safe inside a hook.
  [[nodiscard]] AreaScan scan() const noexcept { return AreaScan{query_.get()}; }
  [[nodiscard]] std::optional<Area> area_at(std::uintptr_t address) const noexcept {
    return scan().containing(address);
  }

 private:
  Coverage admit_areas(Range pages, bool crowded, RangeSet::Edit& watched) const noexcept;
  Coverage subscribe(Area& area, Range pages) const noexcept;
  bool is_crowded() noexcept;

  Delivery& delivery_;
  Userfault& userfault_;
  KeptDescriptor query_;
  std::atomic<std::int64_t> admissions_until_count_{0};
  std::atomic<bool> crowded_{false};
};

}  // namespace pinyard::watch
