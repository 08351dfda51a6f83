// Buffers that are lent to other processes, which read, map and write them until either side dies.
#include <cstring>
#include <map>
#include <vector>

#include <pinyard/share.hpp>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "soak/activity.hpp"
#include "support/pattern.hpp"

namespace pinyard::test {
namespace {

template <std::size_t capacity>
struct WireCopy {
  void assign(Wire from) { size = std::ranges::copy(from, bytes.begin()).out - bytes.begin(); }
  Wire wire() const { return {bytes.data(), size}; }

  std::size_t size;
  std::array<std::byte, capacity> bytes;
};

// Goes to one borrower, through a channel.
struct Invitation {
  WireCopy<max_address_size> address;
  WireCopy<max_handle_size> handle;
  std::uint64_t seed;
  std::size_t size;
  unsigned owner;
};

class Sharing final : public Activity {
 public:
  explicit Sharing(const Process& process) : process_{process} {
    for (unsigned to = 0; to < rank_count; ++to) post_[to] = pool_.sender(mailbox(to)).value();
  }

  void step(Random& random) override {
    lend(loans_[lent_++ % loans_.size()], random);
    for (int turn = 0; turn < 4; ++turn) {
      const auto letter = mail_.receive({});
      if (!worked(letter, {Errc::timed_out})) return;
      Invitation invitation{};
      std::memcpy(&invitation, letter->buffer().bytes().data(), sizeof invitation);
      const Result<void> borrowed = borrow(invitation, random);
      if (worked(borrowed, {Errc::stale, Errc::gone})) continue;
      if (borrowed.error().code() == Errc::stale) continue;
      require(invitation.owner != 0, "a live owner was taken for dead");
      process_.tally.add(Count::owners_gone);
    }
  }

  // The connections to its own endpoints stay, so that what a Peer gathers over time shows.
  void rest() override {
    for (Loan& loan : loans_) end(loan);
    peers_[1].clear();
    peers_[2].clear();
    for (unsigned rank = 0; rank < rank_count; ++rank) {
      Receiver theirs = rank == 0 ? Receiver{} : pool_.receiver(mailbox(rank)).value();
      while ((theirs ? theirs : mail_).receive({})) continue;
    }
  }

 private:
  struct Loan {
    Block block;
    std::vector<std::byte> heap;
    Export exported;
  };

  static std::string mailbox(unsigned rank) { return concat("invitations-", rank); }

  static void end(Loan& loan) {
    if (loan.exported) loan.exported.revoke(std::chrono::seconds{60}).value();
    loan = {};
  }

  void lend(Loan& loan, Random& random) {
    end(loan);
    const std::size_t size = size_below(256 * KiB, random);
    const bool pooled = random() % 2 == 0;
    auto letter = pool_.allocate(sizeof(Invitation));
    auto block = pooled ? pool_.allocate(size) : Block{};
    if (!worked(letter, {Errc::exhausted}) || !worked(block, {Errc::exhausted})) return;
    loan.block = std::move(*block);
    loan.heap = std::vector<std::byte>(pooled ? 0 : size);
    const Buffer buffer = pooled ? loan.block.buffer() : Buffer{loan.heap};

    Invitation invitation{.seed = random(), .size = size, .owner = process_.rank};
    fill_pattern(buffer.writable_bytes(), invitation.seed);
    Endpoint& endpoint = endpoints_[random() % 3 / 2];
    loan.exported = endpoint.share(buffer, Access::remote_read | Access::remote_write).value();
    invitation.address.assign(endpoint.address());
    invitation.handle.assign(loan.exported.handle());
    std::memcpy(letter->buffer().writable_bytes().data(), &invitation, sizeof invitation);
    worked(post_[random() % rank_count].send(*letter, {}), {Errc::timed_out});
    process_.tally.add(Count::loans);
  }

  Result<Peer*> peer_for(const Invitation& invitation) {
    const Wire address = invitation.address.wire();
    const std::string name{reinterpret_cast<const char*>(address.data()), address.size()};
    auto& known = peers_[invitation.owner];
    if (const auto found = known.find(name); found != known.end()) return &found->second;
    auto peer = endpoints_[0].connect(address);
    if (!peer) return peer.error();
    if (known.size() == 2 * endpoints_.size()) known.erase(known.begin());
    process_.tally.add(Count::connections);
    return &(known[name] = std::move(*peer));
  }

  Result<void> borrow(const Invitation& invitation, Random& random) {
    const Result<Peer*> connected = peer_for(invitation);
    if (!connected) return connected.error();
    Peer& peer = **connected;
    const Wire handle = invitation.handle.wire();
    const auto way = peer.mechanism(handle);
    if (!way) return way.error();

    std::uint64_t seed = invitation.seed;
    const std::span bytes = std::span{scratch_}.first(invitation.size);
    if (random() % 2 == 0) {
      fill_pattern(bytes, ++seed);
      if (auto written = peer.write(handle, 0, bytes); !written) return written;
      std::memset(bytes.data(), 0, bytes.size());
      process_.tally.add(Count::writes);
    }
    if (auto read = peer.read(handle, 0, bytes); !read) return read;
    require(has_pattern(bytes, seed), "a read gave the wrong bytes");
    const bool mapped = *way == "mapped";
    process_.tally.add(mapped ? Count::by_mapped : *way == "cma" ? Count::by_cma : Count::by_relay);

    for (int again = 0; mapped && again < 3; ++again) {
      const auto view = peer.map(handle, Access::remote_read);
      if (!view) return view.error();
      require(has_pattern(view->buffer().bytes(), seed), "a View is wrong");
      process_.tally.add(Count::views);
    }
    return {};
  }

  Process process_;
  Pool& pool_ = process_.pool;
  Receiver mail_ = pool_.receiver(mailbox(process_.rank)).value();
  std::array<Sender, rank_count> post_;
  std::array<Endpoint, 2> endpoints_{Endpoint::create({.mechanisms = "mapped,cma,relay"}).value(),
                                     Endpoint::create({.mechanisms = "relay"}).value()};
  std::array<std::map<std::string, Peer>, rank_count> peers_;  // by address
  std::array<Loan, 16> loans_;
  std::size_t lent_ = 0;
  std::vector<std::byte> scratch_ = std::vector<std::byte>(256 * KiB);
};

}  // namespace

std::unique_ptr<Activity> make_sharing(const Process& process) {
  return std::make_unique<Sharing>(process);
}

}  // namespace pinyard::test
