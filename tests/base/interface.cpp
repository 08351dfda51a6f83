// Names each declaration of the C++ interface. This program only has to build: against the shared
// library, and without exceptions or RTTI.

#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include <pinyard/pinyard.hpp>
#include <pinyard/pmr.hpp>
#include <pinyard/registrars/mlock.hpp>

using namespace pinyard;
using std::size_t;
using std::string_view;
using std::uintptr_t;
using Wait = std::chrono::nanoseconds;
using Key = MlockRegistrar::Key;

// The compiler checks the signature, and the linker that the library exports the function.
template <class Signature>
void has(Signature*) {}
template <class Class, class Signature>
void has(Signature Class::*) {}

template <class... Types>
constexpr bool owners = ((std::is_nothrow_default_constructible_v<Types> &&
                          std::is_nothrow_move_constructible_v<Types> &&
                          std::is_nothrow_move_assignable_v<Types> &&
                          !std::is_copy_constructible_v<Types> &&
                          !std::is_copy_assignable_v<Types> &&
                          std::is_nothrow_constructible_v<bool, const Types&> &&
                          !std::is_convertible_v<Types, bool>&& noexcept(Types{}.reset())) &&
                         ...);
static_assert(owners<Cache<Key>, Registration<Key>, Vouch, Pool, Block, Sender, Receiver, Endpoint,
                     Export, Peer, View>);

template <class... Types>
void move_owners() {
  ((Types{} = Types{}).reset(), ...);
}

template <class... Enumerators>
constexpr bool count_from(int first, Enumerators... enumerators) {
  return ((static_cast<int>(enumerators) == first++) && ...);
}
static_assert(count_from(1, Errc::invalid, Errc::exhausted, Errc::unsupported, Errc::denied,
                         Errc::busy, Errc::stale, Errc::gone, Errc::corrupt, Errc::forked,
                         Errc::timed_out, Errc::system, Errc::interrupted));
static_assert(count_from(0, Memory::host, Memory::mmio, Memory::cuda, Memory::cuda_managed));
static_assert(count_from(0, Keep::cached, Keep::persistent, Keep::while_held, Keep::bypass));
static_assert(count_from(0, Watch::automatic, Watch::strict, Watch::manual, Watch::hooks));
static_assert(count_from(0, Heap::automatic, Heap::slab, Heap::range, Heap::bump));
static_assert(count_from(0, Checkpoint::prepare, Checkpoint::resume, Checkpoint::restart));
static_assert(count_from(1, LogLevel::error, LogLevel::warning, LogLevel::info, LogLevel::debug));
static_assert(Access::none == Access{0} && Access::local_write == Access{1} &&
              Access::remote_read == Access{2} && Access::remote_write == Access{4} &&
              Access::remote_atomic == Access{8} && Access::all == Access{15});

void results_and_buffers() {
  const Error error{Errc::system, string_view{}, 0};
  has<Error, Errc() const>(&Error::code);
  has<Error, int() const>(&Error::native);
  has<Error, string_view() const>(&Error::message);
  has<Error(Errc, const char*, int)>(&Error::literal);
  has<BadResultAccess, const Error&() const>(&BadResultAccess::error);
  has<string_view(Errc)>(&to_string);

  const std::vector<Result<int>> numbers{1, error, Error{Errc::gone, ""}};
  has<Result<int>, bool() const>(&Result<int>::operator bool);
  has<Result<int>, bool() const>(&Result<int>::has_value);
  has<Result<int>, int&()&>(&Result<int>::operator*);
  has<Result<int>, int*()>(&Result<int>::operator->);
  has<Result<int>, int&()&>(&Result<int>::value);
  has<Result<int>, int() &&>(&Result<int>::value);
  has<Result<int>, const Error&() const&>(&Result<int>::error);
  const std::vector<Result<void>> outcomes{{}, error};
  has<Result<void>, bool() const>(&Result<void>::operator bool);
  has<Result<void>, void() const>(&Result<void>::value);
  has<Result<void>, const Error&() const&>(&Result<void>::error);

  static_assert(std::is_same_v<Wire, std::span<const std::byte>>);
  has<Access(Access, Access)>(&operator|);
  has<Access(Access, Access)>(&operator&);
  has<bool(Access, Access)>(&allows);
  has<string_view(Memory)>(&to_string);

  std::vector<float> floats;
  const std::vector<Buffer> buffers{{floats.data(), 0},   {&error, sizeof error},
                                    std::span{floats},    floats,
                                    {Memory::mmio, 0, 0}, {Memory::cuda, 0, 0, 1}};
  has<Result<Buffer>(void*, size_t)>(&Buffer::classify);
  has<Buffer, Memory() const>(&Buffer::memory);
  has<Buffer, int() const>(&Buffer::device);
  has<Buffer, uintptr_t() const>(&Buffer::address);
  has<Buffer, size_t() const>(&Buffer::size);
  has<Buffer, bool() const>(&Buffer::read_only);
  has<Buffer, Result<Buffer>(size_t, size_t) const>(&Buffer::slice);
  has<Buffer, std::span<const std::byte>() const>(&Buffer::bytes);
  has<Buffer, std::span<std::byte>() const>(&Buffer::writable_bytes);
  has<Result<void>(Buffer, Buffer)>(&pinyard::copy);
}

// Designated initialisers check the names of fields, and their order.
void registering() {
  static_assert(Registrar<MlockRegistrar> && !Registrar<int>);
  const AcquireOptions acquiring{
      .keep = Keep::cached, .strong_ordering = false, .tag = 0, .relaxed_ordering = false};
  const PinRequest request{.range = {}, .access = Access::all, .strong_ordering = true, .tag = 0};
  const CacheOptions options{
      .name = "", .max_bytes = 0, .max_entries = 0, .max_entry_bytes = 0, .watch = Watch::manual};
  static_cast<void>(CacheStats{.hits = 0,
                               .misses = 0,
                               .unwatched = 0,
                               .evictions = 0,
                               .invalidations = 0,
                               .entries = 0,
                               .bytes = 0});
  static_cast<void>(RegistrarLimits{.max_bytes = 0,
                                    .max_entries = 0,
                                    .max_entry_bytes = 0,
                                    .exclusive = false,
                                    .keep_idle = true,
                                    .unpin_in_background = true});

  using Held = Registration<Key>;
  has<Held, const Key&() const>(&Held::key);
  has<Held, Buffer() const>(&Held::range);
  has<Held, Access() const>(&Held::access);
  has<Held, bool() const>(&Held::stale);
  has<Cache<Key>, Result<Held>(Buffer, Access, AcquireOptions)>(&Cache<Key>::acquire);
  has<Cache<Key>, Held(Buffer, Access, AcquireOptions)>(&Cache<Key>::find);
  has<Cache<Key>, void(Buffer)>(&Cache<Key>::invalidate);
  has<Cache<Key>, size_t(size_t)>(&Cache<Key>::evict);
  has<Cache<Key>, Result<void>()>(&Cache<Key>::close);
  has<Cache<Key>, CacheStats() const>(&Cache<Key>::stats);
  has<Result<Cache<Key>>(MlockRegistrar, const CacheOptions&)>(&make_cache);
  has<void(const void*, size_t)>(&pages_lost);
  has<Result<Vouch>(Buffer)>(&vouch_for);
  has<Vouch, void()>(&Vouch::reset);
  has<Error(string_view, int)>(&pin_error);
  Cache<Key> cache = make_cache(MlockRegistrar{}, options).value();
  cache.find(request.range, request.access, acquiring);
}

void allocating() {
  static_cast<void>(PoolOptions{.size = 0,
                                .memory = Memory::host,
                                .device = 0,
                                .shared = false,
                                .path = "",
                                .page_size = 0,
                                .node = -1,
                                .heap = Heap::automatic});
  static_cast<void>(PoolOptions{.name = "", .elastic = false, .linger = {}, .any_owner = false});
  static_cast<void>(OpenOptions{.any_owner = false});
  static_cast<void>(ReclaimOptions{.tickets = false});
  static_cast<void>(PoolStats{.capacity = 0, .used = 0, .in_transit = 0, .members = 0});
  static_assert(sizeof(Ticket{.opaque = {0, 0}}) == 16 && std::is_trivially_copyable_v<Ticket>);

  has<Block, Buffer() const>(&Block::buffer);
  has<Block, Result<void>(size_t)>(&Block::resize);
  has<Block, Result<Ticket>()>(&Block::give);
  has<Block, Result<Block>() const>(&Block::clone);
  has<Block, Buffer()>(&Block::release);
  has<Sender, Result<void>(Block&, Wait)>(&Sender::send);
  has<Sender, Result<void>(std::span<Block>, Wait)>(&Sender::send);
  has<Sender, Result<void>(Wait)>(&Sender::flush);
  has<Receiver, Result<std::vector<Block>>(Wait)>(&Receiver::receive_parts);
  has<Receiver, string_view() const>(&Receiver::name);
  has<Pool, Result<Receiver>(ReceiverOptions)>(&Pool::inbox);
  has<Pool, Result<size_t>(string_view)>(&Pool::remove_channel);
  has<Sender, bool() const>(&Sender::has_receiver);
  has<Receiver, Result<Block>(Wait)>(&Receiver::receive);
  static_cast<void>(SenderOptions{.depth = 0, .when_full = WhenFull::drop_oldest});
  static_cast<void>(ReceiverOptions{.shared = false, .senders = 0, .keep_open = false});
  static_cast<void>(
      MessageOptions{.header_size = 0, .payload_size = 0, .alignment = 0, .wait = {}});
  static_cast<void>(MessageParts{.header = {}, .payload = {}});
  has<Sender, Result<void>(Wait)>(&Sender::send_empty);
  has<Sender, size_t() const>(&Sender::backlog);
  has<Sender, std::uint64_t() const>(&Sender::dropped);
  has<Sender, void()>(&Sender::interrupt);
  has<Receiver, Result<int>()>(&Receiver::file_descriptor);
  has<Receiver, size_t() const>(&Receiver::backlog);
  has<Receiver, std::uint64_t() const>(&Receiver::dropped);
  has<Receiver, void()>(&Receiver::interrupt);
  has<Pool, Result<Sender>(string_view, SenderOptions)>(&Pool::sender);
  has<Pool, Result<Receiver>(string_view, ReceiverOptions)>(&Pool::receiver);
  has<Result<Block>(Pool&, const MessageOptions&)>(&allocate_message);
  has<Result<MessageParts>(const Block&)>(&message_parts);
  has<Result<Pool>(const PoolOptions&)>(&Pool::create);
  has<Result<Pool>(string_view)>(&Pool::from_hints);
  has<Result<Pool>(Buffer, Heap)>(&Pool::over);
  has<Result<Pool>(Wire)>(&Pool::attach);
  has<Result<Pool>(string_view, OpenOptions)>(&Pool::open);
  has<Block, Result<Block>(Wait) const>(&Block::clone);
  has<Result<Pool>(string_view)>(&Pool::find);
  has<Result<Pool>(const PoolOptions&)>(&Pool::join_or_create);
  has<Pool, std::array<std::uint64_t, 2>() const>(&Pool::id);
  has<Pool, Wire() const>(&Pool::descriptor);
  has<Pool, Buffer() const>(&Pool::extent);
  has<Pool, Result<Block>(size_t, size_t)>(&Pool::allocate);
  has<Pool, Result<Block>(size_t, size_t, Wait)>(&Pool::allocate);
  has<Pool, void()>(&Pool::interrupt);
  has<Pool, Result<Block>(Ticket)>(&Pool::take);
  has<Pool, Result<Block>(uintptr_t)>(&Pool::adopt);
  has<Pool, Result<size_t>(ReclaimOptions)>(&Pool::reclaim);
  has<Pool, Result<size_t>()>(&Pool::trim);
  has<Pool, void()>(&Pool::linger);
  has<Pool, Result<void>() const>(&Pool::check);
  has<Pool, PoolStats() const>(&Pool::stats);
  Pool pool;
  const PoolResource resource{pool};
  has<PoolResource, Pool&() const>(&PoolResource::pool);
}

void sharing() {
  static_cast<void>(ShareOptions{.after = Stream{.native = nullptr}});
  static_cast<void>(MapOptions{.before = std::optional<Stream>{}});
  static_cast<void>(EndpointOptions{
      .mechanisms = "", .path = "", .allow_any_ptracer = false, .allow_other_users = false});
  static_assert(max_address_size == 1024 && max_handle_size == 512);

  has<Export, Wire() const>(&Export::handle);
  has<Export, Result<void>(Wait)>(&Export::revoke);
  has<View, Buffer() const>(&View::buffer);
  has<View, bool() const>(&View::stale);
  has<Peer, Result<View>(Wire, Access, MapOptions)>(&Peer::map);
  has<Peer, Result<View>(Wire, size_t, size_t, Access, MapOptions)>(&Peer::map);
  has<Peer, Result<string_view>(Wire, size_t, size_t)>(&Peer::mechanism_at);
  has<Peer, Result<void>(Wire, size_t, Buffer)>(&Peer::read);
  has<Peer, Result<void>(Wire, size_t, Buffer)>(&Peer::write);
  has<Peer, Result<void>(Wire, std::span<const Piece>)>(&Peer::read);
  has<Peer, Result<void>(Wire, std::span<const Piece>)>(&Peer::write);
  static_cast<void>(Piece{.offset = 0, .local = {}, .count = 1, .stride = 0, .local_stride = 0});
  has<Peer, Result<string_view>(Wire) const>(&Peer::mechanism);
  has<Peer, Result<void>(string_view) const>(&Peer::supports);
  has<Result<Endpoint>(const EndpointOptions&)>(&Endpoint::create);
  has<Endpoint, Wire() const>(&Endpoint::address);
  has<Endpoint, Result<Export>(Buffer, Access, ShareOptions)>(&Endpoint::share);
  has<Endpoint, Result<Export>(Access)>(&Endpoint::share_all);
  has<Endpoint, Result<Peer>(Wire)>(&Endpoint::connect);
  has<Endpoint, Result<Peer>(Wire, std::chrono::nanoseconds)>(&Endpoint::connect);
}

void the_process() {
  has<Result<void>(string_view)>(&configure);
  has<std::string()>(&describe);
  has<Result<void>(Checkpoint)>(&checkpoint);
  has<string_view()>(&version);
  has<void(LogCallback, void*)>(&set_log_callback);
}

void default_arguments(Cache<Key>& cache, Pool& pool, Endpoint& endpoint, Peer& peer) {
  cache = make_cache(MlockRegistrar{}).value();
  cache.acquire({}, Access::none).value();
  cache.find({}, Access::none);
  cache.evict();
  pool = Pool::over({}).value();
  pool.allocate(1).value();
  pool.reclaim().value();
  pool = Pool::open("").value();
  endpoint = Endpoint::create().value();
  endpoint.share({}, Access::none).value();
  peer.map({}, Access::none).value();
  set_log_callback(nullptr);
}

int main() {
  move_owners<Cache<Key>, Registration<Key>, Vouch, Pool, Block, Sender, Receiver, Endpoint, Export,
              Peer, View>();
}
