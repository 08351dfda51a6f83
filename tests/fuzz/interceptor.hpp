// Stands between a peer and its owner, and edits what the owner says and passes.
#pragma once

#include <atomic>

#include "fuzz/owner.hpp"
#include "os/socket.hpp"
#include "share/protocol/packet.hpp"

namespace pinyard::fuzz {

inline Deadline patiently() { return Deadline{std::chrono::seconds{20}}; }
std::array<os::Descriptor, 2> socket_pair();

class Interceptor {
 public:
  explicit Interceptor(const TestOwner& owner);

  // A peer connects through it, and reads and maps each loan.
  void run(Input& input);

 private:
  void borrow(Peer& peer) const;
  void serve(Input& input, int done);
  bool pass_request(Input& input, int peer, int owner);
  bool pass_answer(Input& input, int from, int to);

  const TestOwner& owner_;
  Bytes address_;
  os::Descriptor listener_;
  std::array<os::Descriptor, 4> wrong_files_;
  std::array<Endpoint, 2> borrowers_;
  std::atomic<bool> files_changed_ = false;
};

}  // namespace pinyard::fuzz
