// Ends the waits on one object: those in progress, or else the next.
#pragma once

#include <atomic>
#include <cstdint>

namespace pinyard::pool {

class Interrupts {
 public:
  // Safe in a signal handler. The caller then wakes whoever sleeps.
  void raise() noexcept;

  // Lasts from the moment that a call decides to wait until it returns.
  class Wait {
   public:
    explicit Wait(Interrupts& interrupts) noexcept;
    Wait(const Wait&) = delete;
    Wait& operator=(const Wait&) = delete;
    ~Wait();  // An interrupt that the call did not see is kept for the next.

    // Ask after EventCount::prepare_wait(). If so, the call must answer Errc::interrupted.
    [[nodiscard]] bool interrupted() noexcept;

   private:
    Interrupts& interrupts_;
    std::uint32_t epoch_ = 0;
    bool seen_ = false;
  };

 private:
  // From bit 0: pending (1), the number of waits (31), the number of interrupts that found any
  // (32).
  std::atomic<std::uint64_t> word_ = 0;
};

}  // namespace pinyard::pool
