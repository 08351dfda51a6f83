// The shared memory that Python objects point into. Nothing ends a Reference but the end of the
// last such object: NumPy and PyTorch keep the object, not its buffer export, so a close() could
// not know whether it is safe.
#pragma once

#include <map>
#include <optional>

#include <pinyard/share.hpp>

#include "member.hpp"

namespace pinyard::python {

// Keeps the bytes of one block, or of one peer's buffer. Needs the GIL.
class Reference : public std::enable_shared_from_this<Reference> {
 public:
  using Index = std::multimap<std::uintptr_t, Reference*>;
  static Index& all();  // by address

  Reference(std::shared_ptr<Member> of, Block held);
  explicit Reference(View mapped);
  Reference(const Reference&) = delete;
  Reference& operator=(const Reference&) = delete;
  ~Reference();

  // A forked child has the block under another address; `buffer` is the one that Python knows.
  const Buffer buffer;
  const std::shared_ptr<Member> member;  // null for a View
  Block block;                           // both are empty for a forked child's private copy
  View view;
  std::optional<Ticket> for_child;  // during fork()
  bool is_kept_for_child = false;   // a child may use the block without a reference of its own

 private:
  Index::iterator entry_ = all().emplace(buffer.address(), this);
};

// Python's Block: a part of a Reference, or nothing.
struct Slice {
  static Slice of(std::shared_ptr<Member> member, Block block, std::size_t offset,
                  std::size_t size);
  // Of the block that has these bytes, if Python holds one in that member's pool.
  static std::optional<Slice> find(const Member* member, std::span<const std::byte> bytes);

  std::shared_ptr<Reference> reference;
  std::size_t offset = 0;
  std::size_t size = 0;
};

// Python's View.
struct MappedSlice : Slice {};

void bind_slices(py::module_& module);

}  // namespace pinyard::python
