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

  // The block of that pool which has these bytes, if Python holds one that is shared by address.
  static Reference* find(std::string_view pool_id, std::uintptr_t address, std::size_t size);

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
  // Whether any array over these bytes is sent by reference. Of a loader's batch only the tensors
  // are, since PyTorch's batches too are copied when they are sent as NumPy's views.
  bool is_shared_by_address = true;
  std::optional<Ticket> for_child;  // during fork()
  bool is_kept_for_child = false;   // a child may use the block without a reference of its own

 private:
  Index::iterator entry_ = all().emplace(buffer.address(), this);
};

struct PyBlock {
  static PyBlock of(std::shared_ptr<Member> member, Block block);

  std::shared_ptr<Reference> reference;  // null if it has no bytes
};

struct PyView {
  std::shared_ptr<Reference> reference;
};

}  // namespace pinyard::python
