// The mechanisms of one endpoint.
#pragma once

#include <deque>
#include <memory>
#include <string_view>

#include "component/reasons.hpp"
#include "share/protocol/handle.hpp"

namespace pinyard::share {

class Sessions;

class MechanismList {
 public:
  class Entry final : public component::Subscribers {
   public:
    Entry(Sessions& sessions, MechanismIndex place, component::Use<component::Mechanism> use)
        : index{place}, mechanism{std::move(use)}, sessions_{sessions} {}
    void notify(component::CacheKey key) noexcept override;

    const MechanismIndex index;
    const component::Use<component::Mechanism> mechanism;
    std::unique_ptr<component::Exporter> exporter;

   private:
    Sessions& sessions_;
  };

  // Takes on each mechanism that `list` allows and that can run here. unsupported if none can.
  Result<void> fill(std::string_view list, Sessions& sessions);

  // Best first, by MechanismIndex. Fixed after fill().
  const std::deque<Entry>& entries() const noexcept { return entries_; }
  const component::Reasons& absent() const noexcept { return absent_; }

 private:
  Result<void> add(component::Mechanism& mechanism, Sessions& sessions);

  std::deque<Entry> entries_;
  component::Reasons absent_;
};

// invalid: the list, such as "cma,relay" or "^xpmem", names an unknown mechanism.
Result<void> check_mechanism_list(std::string_view list);

}  // namespace pinyard::share
