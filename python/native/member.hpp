#pragma once

#include <memory>
#include <vector>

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
  [[nodiscard]] bool has_joined() const noexcept;
  Result<void> join();
  Pool& pool();

  // With a timeout of zero, a full pool is `exhausted`.
  Result<Block> allocate(std::size_t size, nanoseconds timeout);
  // A new block with these pieces end to end.
  Result<Block> copy(std::span<const HeldBuffer> pieces, nanoseconds timeout);

  // From now on, pages go back to the system when many blocks that Python held have ended.
  void trim_automatically() noexcept { trims_ = true; }
  void count_held(std::size_t bytes) noexcept;
  void count_ended(std::size_t bytes) noexcept;

  // The descriptor of the process through which we first joined, which may outlive this one.
  std::vector<std::byte> origin;

 private:
  struct Held {
    std::size_t blocks = 0;
    std::size_t bytes = 0;
  };

  Result<Block> allocate_within(std::size_t size, nanoseconds timeout);
  [[nodiscard]] std::size_t end_of(const Block& block) const noexcept;

  Pool pool_;
  std::string id_;
  unsigned forks_;
  std::size_t reclaim_above_ = 0;
  bool trims_ = false;
  Held held_;
  Held peak_;
};

void bind_member(py::module_& module);

}  // namespace pinyard::python
