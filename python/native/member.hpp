#pragma once

#include <memory>
#include <string>

#include <pinyard/pool.hpp>

#include "calls.hpp"
#include "fork.hpp"

namespace pinyard::python {

// This process's one membership of a pool, shared by every Python object that uses the pool. A
// forked child joins anew at its first use. Calls need the GIL.
class Member {
 public:
  // The existing Member, if this process has joined that pool before.
  static std::shared_ptr<Member> of(Pool pool);
  explicit Member(Pool pool);
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  ~Member();

  [[nodiscard]] const std::string& id() const noexcept { return id_; }
  Result<void> join();
  Pool& pool();
  void linger();

 private:
  Pool pool_;
  std::string id_;
  unsigned forks_;
};

}  // namespace pinyard::python
