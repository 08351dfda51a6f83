// Lists of pieces with any numbers. One that lies within the loan moves exactly its rows, by each
// mechanism. Any other is refused before a byte moves.
#include "fuzz/owner.hpp"

namespace pinyard::fuzz {
namespace {

constexpr std::size_t most_pieces = 6;
constexpr std::size_t room_for_a_piece = 8 * KiB;
constexpr std::byte own_byte{0xaa};

class ListTarget final : public Target {
 public:
  void run(Input& input) override {
    const TestOwner::RemoteBuffer& loan = input.one_of(owner_.loans());
    Peer& peer = input.one_of(peers_);
    const bool writes = input.flag();
    Bytes local(most_pieces * room_for_a_piece, own_byte);
    std::vector<Piece> pieces(input.below(most_pieces + 1));
    std::byte* place = local.data();
    for (Piece& piece : pieces) {
      piece = any_piece(input, std::exchange(place, place + room_for_a_piece), loan.bytes.size());
    }
    const bool is_good = loan.lent &&
                         allows(loan.access, writes ? Access::remote_write : Access::remote_read) &&
                         std::ranges::all_of(pieces, [&](const Piece& piece) {
                           return lies_within(piece, piece.offset, piece.stride, loan.bytes.size());
                         });

    Bytes expected_here = local;
    Bytes expected_there = copy_of(loan.bytes);
    for (const Piece& piece : pieces) {
      const std::size_t size = piece.local.size();
      const std::size_t start = piece.local.bytes().data() - local.data();
      for (std::size_t row = 0; is_good && size != 0 && row < piece.count; ++row) {
        std::byte* const here = &expected_here[start + row * step(piece, piece.local_stride)];
        std::byte* const there = &expected_there[piece.offset + row * step(piece, piece.stride)];
        std::memcpy(writes ? there : here, writes ? here : there, size);
      }
    }

    const auto done = writes ? peer.write(loan.handle, pieces) : peer.read(loan.handle, pieces);
    REQUIRE(done.has_value() == is_good);
    REQUIRE(local == expected_here && copy_of(loan.bytes) == expected_there);
    owner_.require_intact();
  }

  std::size_t longest_input() const override { return 192; }

 private:
  static std::size_t step(const Piece& piece, std::size_t stride) {
    return stride != 0 ? stride : piece.local.size();
  }

  static bool lies_within(const Piece& piece, std::size_t start, std::size_t stride,
                          std::size_t limit) {
    const std::size_t size = piece.local.size();
    if (piece.count == 0 || size == 0) return start <= limit;
    return fits(start, size, limit) &&
           piece.count - 1 <= (limit - start - size) / step(piece, stride);
  }

  static std::size_t any_number(Input& input, std::size_t usual_limit) {
    std::size_t number = input.below(usual_limit);
    if (input.below(8) == 7) input.edit_number(std::as_writable_bytes(std::span{&number, 1}));
    return number;
  }

  // The caller answers for its own side, so rows that will be copied lie apart, and in `place`.
  static Piece any_piece(Input& input, std::byte* place, std::size_t lent) {
    const std::size_t size = input.below(300);
    Piece piece{.offset = any_number(input, lent),
                .local = std::span{place, size},
                .count = input.flag() ? any_number(input, 16) : 1,
                .stride = any_number(input, 400),
                .local_stride = input.flag() ? size + input.below(64) : 0};
    if (lies_within(piece, piece.offset, piece.stride, lent) &&
        !lies_within(piece, 0, piece.local_stride, room_for_a_piece)) {
      piece.count = 2;
    }
    return piece;
  }

  Peer connect_by(std::string_view mechanism) const {
    return Endpoint::create({.mechanisms = mechanism}).value().connect(owner_.address()).value();
  }

  TestOwner owner_{"mapped,cma,relay"};
  std::array<Peer, 3> peers_{connect_by("mapped"), connect_by("cma,relay"), connect_by("relay")};
};

}  // namespace

std::unique_ptr<Target> list_target() { return std::make_unique<ListTarget>(); }

}  // namespace pinyard::fuzz
