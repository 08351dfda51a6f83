// There is one watcher in a process, and this is all of it. A forked child makes its own.
#pragma once

#include "os/fork.hpp"
#include "os/mapping.hpp"
#include "watch/delivery.hpp"
#include "watch/events.hpp"
#include "watch/janitor.hpp"
#include "watch/vouchers.hpp"

namespace pinyard::watch {

// The gate words, on a page that fork() wipes.
class GatePage {
 public:
  GatePage();  // throws std::bad_alloc

  detail::Gate::Word& common() noexcept { return words_[0]; }
  detail::Gate::Word& never_open() noexcept { return words_[1]; }
  void wipe() noexcept { common() = never_open() = 0; }

 private:
  os::Mapping page_;
  detail::Gate::Word* words_;
};

class State final : private Janitor::Chores {
 public:
  State();

  // Makes it at first use, which may throw std::bad_alloc.
  static State& obtain();
  static State* existing() noexcept { return instance_.existing(); }

  GatePage gates;
  Events events{gates.common()};
  Delivery delivery{events};
  Janitor janitor{events.doorbell(), *this};
  Vouchers vouchers;

 private:
  [[nodiscard]] bool due() const noexcept override;
  void run() noexcept override;

  static os::PerProcess<State> instance_;
};

}  // namespace pinyard::watch
