// os::Socket messages: to an endpoint from a caller and from an admitted borrower, to a peer from
// its owner, and to a pool's listener.
#include <sys/socket.h>

#include "backends/relay/ring.hpp"
#include "fuzz/interceptor.hpp"
#include "os/mapping.hpp"
#include "pool/member/descriptor.hpp"
#include "pool/member/keyed_hash.hpp"
#include "pool/member/listener.hpp"

namespace pinyard::fuzz {
namespace {

using share::Packet;
using share::PacketType;
namespace relay = backends::relay;

// An empty message too, which the library itself never sends.
void send_bytes(const os::Descriptor& socket, Wire bytes, const std::vector<int>& files) {
  if (!bytes.empty()) return os::send_message(socket.get(), bytes, files, patiently()).value();
  REQUIRE(::send(socket.get(), "", 0, MSG_NOSIGNAL) == 0);
}

Result<Packet> read_within_limit(Wire bytes) {
  if (bytes.size() > share::max_packet_size) return Error::literal(Errc::corrupt, "too long");
  return Packet::read(bytes);
}

class MessageTarget final : public Target {
 public:
  void run(Input& input) override {
    switch (input.below(8)) {
      case 0: return as_caller(input);
      case 1: return as_pool_client(input);
      case 2:
      case 3: return interceptor_.run(input);
      default: return as_borrower(input);
    }
  }

 private:
  os::Descriptor dial() const { return os::connect_to(real_.socket, patiently()).value(); }
  Bytes hello() const {
    return Packet{.value = real_.endpoint, .data = real_.peer_secret.bytes()}.write();
  }

  // Only the very hello gets in, and nobody else is passed a file.
  void as_caller(Input& input) const {
    const os::Descriptor socket = dial();
    const Bytes bytes = input.edited_wire(hello(), share::max_packet_size);
    const auto spare = socket_pair();
    const std::vector<int> files(input.below(5), spare[0].get());
    send_bytes(socket, bytes, files);

    share::ReceivedPacket answer;
    answer.receive(socket.get(), patiently()).value();
    const auto said = read_within_limit(bytes);
    const bool entitled =
        said && said->type == PacketType::hello && said->value == real_.endpoint &&
        std::ranges::equal(said->data, real_.peer_secret.bytes()) && files.empty();
    REQUIRE(answer.packet.type == (entitled ? PacketType::accept : PacketType::failure));
    REQUIRE(answer.descriptors.size() == (entitled ? 2 : 0));
  }

  // The owner goes on answering, and the relay moves no byte that is not on loan.
  void as_borrower(Input& input) {
    const os::Descriptor socket = dial();
    send_bytes(socket, hello(), {});
    share::ReceivedPacket{}.receive(socket.get(), patiently()).value();
    const os::Descriptor ring_file =
        call(socket, {.type = PacketType::start_proxy, .mechanism = relay_});
    const auto ring = os::map_sealed(ring_file.get(), sizeof(relay::Ring), PROT_READ).value();

    for (int count = 0; count < 16 && !input.empty(); ++count) send_request(socket, input);
    call(socket,
         {.type = PacketType::fetch, .mechanism = mapped_, .id = owner_.loans().front().id});

    // The endpoint's probe, which a borrower may read, has 16 random bytes.
    for (const auto& cell : reinterpret_cast<const relay::Ring*>(ring.data())->cells) {
      const std::size_t from = named_probe_ ? 16 : 0;
      REQUIRE(!std::memchr(&cell[from], static_cast<int>(TestOwner::private_byte), 8 * KiB));
    }
    named_probe_ = false;
    owner_.require_intact();
  }

  void send_request(const os::Descriptor& socket, Input& input) {
    constexpr std::array verbs{PacketType::post, PacketType::fetch, PacketType::post,
                               PacketType::start_proxy, PacketType::stop_proxy};
    const PacketType verb = input.one_of(verbs);
    const TestOwner::RemoteBuffer& loan = input.one_of(owner_.loans());
    const std::size_t offset = input.below(loan.bytes.size());
    const relay::Request order{offset, static_cast<std::uint32_t>(loan.bytes.size() - offset),
                               static_cast<std::uint16_t>(input.below(relay::cell_count + 1)),
                               input.flag()};
    const Packet model{.type = verb,
                       .mechanism = verb == PacketType::fetch ? mapped_ : relay_,
                       .id = loan.id,
                       .data = std::as_bytes(std::span{&order, 1})};
    const Bytes bytes = input.edited_wire(model.write(), share::max_packet_size);
    const auto said = read_within_limit(bytes);
    named_probe_ = named_probe_ || (said && said->id.slot == 0);

    auto [ours, theirs] = socket_pair();
    send_bytes(socket, bytes, std::vector<int>((1 + input.below(5)) % 5, theirs.get()));
    theirs.reset();
    share::ReceivedPacket answer;
    const auto received = answer.receive(ours.get(), patiently());
    REQUIRE(received || failed_as(received, Errc::gone));
    if (answer.descriptors.empty()) return;
    REQUIRE(said);
    REQUIRE(said->type == PacketType::start_proxy ||
            (said->type == PacketType::fetch && owner_.lasting(said->id)));
  }

  static os::Descriptor call(const os::Descriptor& socket, const Packet& request) {
    const auto [ours, theirs] = socket_pair();
    send_bytes(socket, request.write(), {theirs.get()});
    share::ReceivedPacket answer;
    answer.receive(ours.get(), patiently()).value();
    answer.expect(PacketType::file, 1).value();
    return std::move(answer.descriptors.front());
  }

  // Only the answer to the challenge gets the pool's file.
  void as_pool_client(Input& input) const {
    const auto socket = os::connect_to(pool::socket_name(pool_fields_.id, 1), patiently()).value();
    Bytes word(8);
    os::receive_message(socket.get(), word, patiently()).value();
    const std::uint64_t right = pool::keyed_hash(pool_fields_.secret, Input{word}.number(8), 1);
    Bytes bytes = copy_of(std::as_bytes(std::span{&right, 1}));
    input.edit(bytes, sizeof right);
    const auto spare = socket_pair();
    send_bytes(socket, bytes, std::vector<int>(input.below(5), spare[0].get()));

    const auto reply = os::receive_message(socket.get(), word, patiently());
    const bool entitled = !bytes.empty() && bytes.size() <= 8 && Input{bytes}.number(8) == right;
    REQUIRE(!failed_as(reply, Errc::timed_out));
    REQUIRE((reply && !reply->descriptors.empty()) == entitled);
  }

  TestOwner owner_{"mapped,relay"};
  const share::Address& real_ = owner_.parsed_address();
  const share::MechanismIndex mapped_ = owner_.index_of("mapped");
  const share::MechanismIndex relay_ = owner_.index_of("relay");
  bool named_probe_ = false;
  Interceptor interceptor_{owner_};
  const Pool pool_ = Pool::create({.size = 64 * KiB, .shared = true}).value();
  const pool::DescriptorFields pool_fields_ =
      pool::DescriptorFields::decode(pool_.descriptor()).value();
};

}  // namespace

std::unique_ptr<Target> message_target() { return std::make_unique<MessageTarget>(); }

}  // namespace pinyard::fuzz
