// Keeping the numbers 0, 1 and 2 for the application, even while it has them closed.
#pragma once

namespace pinyard::os {

// While one lasts, no call returns a descriptor below 3, so nothing that another thread prints can
// reach a file of ours. Closed numbers hold a placeholder meanwhile, on which reading and writing
// fail as they did. Costs one system call if all three are open. Allocates nothing, and leaves
// errno alone.
class StandardFdsReserved {
 public:
  StandardFdsReserved() noexcept;
  StandardFdsReserved(const StandardFdsReserved&) = delete;
  StandardFdsReserved& operator=(const StandardFdsReserved&) = delete;
  ~StandardFdsReserved();

 private:
  bool counted_ = false;
};

}  // namespace pinyard::os
