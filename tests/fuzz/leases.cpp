// A lease table that is overwritten between the calls of its peer and its owner. A call may fail,
// and a false lease delays the end of a loan while its peer is connected, as a true one does. But
// Views keep their pages, no byte outside a loan changes, and the connection ends whole.
#include "support/leases.hpp"

#include <pinyard/pool.hpp>
#include <pinyard/share.hpp>

#include "base/deadline.hpp"
#include "fuzz/target.hpp"
#include "os/futex.hpp"

namespace pinyard::fuzz {
namespace {

using share::LeaseTable;

// One peer, and loans from the middle of blocks of a pool.
class LeasedConnection {
 public:
  LeasedConnection(Pool& pool, Endpoint& owner, Endpoint& borrower)
      : owner_{owner}, peer_{borrower.connect(owner.address()).value()} {
    const auto tables = test::mapped_lease_tables();
    REQUIRE(tables.size() == 2);
    table_ = tables.front();
    for (Loan& loan : loans_) {
      loan.block = pool.allocate(3 * loan_size).value();
      std::ranges::fill(loan.block.buffer().writable_bytes(), private_byte);
      std::ranges::fill(loan.bytes(), lent_byte);
      lend(loan);
    }
  }
  LeasedConnection(const LeasedConnection&) = delete;
  LeasedConnection& operator=(const LeasedConnection&) = delete;

  // The first loan allows writes, so its end waits for the peer's.
  ~LeasedConnection() {
    peer_.reset();
    for (View& view : views_) {
      require_readable(view);
      view.reset();
    }
    for (Loan& loan : loans_) {
      REQUIRE(loan.lent.revoke(patience));
      const Wire all = loan.block.buffer().bytes();
      REQUIRE(is_all(all.first(loan_size), private_byte) && is_all(loan.bytes(), lent_byte) &&
              is_all(all.last(loan_size), private_byte));
    }
    for (const Deadline deadline{patience}; !test::mapped_lease_tables().empty();) {
      REQUIRE(!deadline.passed());
      os::sleep_for(std::chrono::microseconds{100});
    }
  }

  void step(Input& input) {
    Loan& loan = input.one_of(loans_);
    View& view = input.one_of(views_);
    switch (input.below(8)) {
      case 0:
      case 1: map(loan, view); break;
      case 2: view.reset(); break;
      case 3: transfer(loan, input.flag()); break;
      case 4: end(loan, input.flag()); break;
      default: damage(loan, input);
    }
    for (const View& each : views_) require_readable(each);
  }

 private:
  static constexpr std::size_t loan_size = 256;
  static constexpr std::byte private_byte{0xee};
  static constexpr std::byte lent_byte{0x11};
  static constexpr std::chrono::seconds patience{10};

  struct Loan {
    std::span<std::byte> bytes() const {
      return block.buffer().writable_bytes().subspan(loan_size, loan_size);
    }
    Block block;
    Export lent;
    Bytes handle;
    bool lasts = false;
  };

  static bool is_all(Wire bytes, std::byte value) {
    return std::ranges::all_of(bytes, [value](std::byte each) { return each == value; });
  }
  static void require_readable(const View& view) {
    REQUIRE(!view ||
            (view.buffer().size() == loan_size && is_all(view.buffer().bytes(), lent_byte)));
  }
  bool is_writable(const Loan& loan) const { return &loan == loans_.data(); }

  void lend(Loan& loan) {
    const Access write = is_writable(loan) ? Access::remote_write : Access::none;
    loan.lent = owner_.share(loan.bytes(), Access::remote_read | write).value();
    loan.handle = copy_of(loan.lent.handle());
    loan.lasts = true;
  }

  void end(Loan& loan, bool lend_again) {
    const Result<void> revoked = loan.lent.revoke({});
    REQUIRE(revoked || failed_as(revoked, Errc::timed_out));
    loan.lasts = false;
    if (lend_again && !is_writable(loan)) lend(loan);
  }

  template <class T>
  static void require_answer(const Loan& loan, const Result<T>& result) {
    REQUIRE(loan.lasts ? result || failed_as(result, Errc::exhausted)
                       : failed_as(result, Errc::stale));
  }

  void map(const Loan& loan, View& view) {
    view.reset();
    Result<View> mapped = peer_.map(loan.handle, Access::remote_read);
    if (failed_as(mapped, Errc::unsupported)) return;  // this peer only copies
    require_answer(loan, mapped);
    if (mapped) view = *std::move(mapped);
  }

  void transfer(const Loan& loan, bool writes) {
    writes = writes && is_writable(loan);
    Bytes local(loan_size, writes ? lent_byte : std::byte{});
    const auto done =
        writes ? peer_.write(loan.handle, 0, local) : peer_.read(loan.handle, 0, local);
    require_answer(loan, done);
    REQUIRE(!done || is_all(local, lent_byte));
  }

  // Of the table's million cells, only those of a loan's slot are ever read.
  void damage(const Loan& loan, Input& input) {
    const component::ExportId id = share::Handle::unchecked_id(loan.handle);
    const std::uint64_t tag = LeaseTable::tag_of(id);
    auto& cached = table_->cached_mappings;
    switch (input.below(8)) {
      case 0: return overwrite(table_->subscriptions, tag, input);
      case 1: return overwrite(table_->overflowed, tag, input);
      case 2: return overwrite(table_->has_lock, tag, input);
      case 3: return overwrite(table_->acknowledged, tag, input);
      case 4: return overwrite(table_->cells[id.slot].views, tag, input);
      case 5: return overwrite(table_->cells[id.slot].writes, tag, input);
      default: return overwrite(cached[id.slot % cached.size()].cell, tag, input);
    }
  }

  template <class Word>
  static void overwrite(std::atomic<Word>& word, std::uint64_t tag, Input& input) {
    const std::array<std::uint64_t, 4> starts{word.load(), 0, tag, tag + 0xffffff};
    auto value = static_cast<Word>(input.one_of(starts));
    input.edit_number(std::as_writable_bytes(std::span{&value, 1}));
    word.store(value);
  }

  Endpoint& owner_;
  std::array<Loan, 2> loans_;
  Peer peer_;
  std::array<View, 3> views_;
  LeaseTable::Layout* table_ = nullptr;
};

class LeasesTarget final : public Target {
 public:
  void run(Input& input) override {
    LeasedConnection connection{pool_, owner_, input.one_of(borrowers_)};
    while (!input.empty()) connection.step(input);
  }

  std::size_t longest_input() const override { return 200; }

 private:
  Pool pool_ = Pool::create({.size = MiB, .shared = true}).value();
  Endpoint owner_ = Endpoint::create({.mechanisms = "mapped,relay"}).value();
  std::array<Endpoint, 2> borrowers_{Endpoint::create({.mechanisms = "mapped"}).value(),
                                     Endpoint::create({.mechanisms = "relay"}).value()};
};

}  // namespace

std::unique_ptr<Target> leases_target() { return std::make_unique<LeasesTarget>(); }

}  // namespace pinyard::fuzz
