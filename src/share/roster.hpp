// The mechanisms of one endpoint.
#pragma once

#include <deque>
#include <memory>
#include <string_view>

#include "share/handle.hpp"
#include "share/reasons.hpp"

namespace pinyard::share {

class Sessions;

class Roster {
 public:
  class Member final : public component::Borrowers {
   public:
    Member(Sessions& sessions, MechanismIndex place, component::Use<component::Mechanism> use)
        : index{place}, mechanism{std::move(use)}, sessions_{sessions} {}
    void notify(component::Token token) noexcept override;

    const MechanismIndex index;
    const component::Use<component::Mechanism> mechanism;
    std::unique_ptr<component::Lender> lender;

   private:
    Sessions& sessions_;
  };

  // Takes on each mechanism that `list` allows and that can run here. unsupported if none can.
  Result<void> fill(std::string_view list, Sessions& sessions);

  // Best first, by MechanismIndex. Fixed after fill().
  const std::deque<Member>& members() const noexcept { return members_; }
  const Reasons& absent() const noexcept { return absent_; }

 private:
  Result<void> take_on(component::Mechanism& mechanism, Sessions& sessions);

  std::deque<Member> members_;
  Reasons absent_;
};

}  // namespace pinyard::share
