// A peer's work: the checks around every read, write and map.
//
// Peer::read() comes to transfer(), which checks the handle against the owner's export table and
// picks the first Route that carries it. Route::copy() calls that mechanism's Link in backends/.
// A read takes no lease: it checks the export again afterwards, as the reader of a seqlock does.
#include "base/lifetime.hpp"
#include "base/range.hpp"
#include "copying/fence.hpp"
#include "os/exit.hpp"
#include "share/peer/peer_state.hpp"
#include "share/peer/ranges.hpp"

namespace pinyard::detail {
namespace {

using share::Direction;
using share::outside;
using share::Use;

// A mechanism that answers so leaves the call to the next one.
template <class T>
bool declines(const Result<T>& result) noexcept {
  return !result && result.error().code() == Errc::unsupported;
}

[[gnu::cold]] Error missing_access(Access granted, Access needed) noexcept {
  const auto lacks = [&](Access right) { return allows(needed, right) && !allows(granted, right); };
  const char* right = lacks(Access::remote_read)    ? "remote_read"
                      : lacks(Access::remote_write) ? "remote_write"
                                                    : "remote_atomic";
  return fail(Errc::denied, "the buffer was shared without Access::", right);
}

// Writing to a View, whatever the caller names it, is a remote write.
Access needed_to_map(Access asked) noexcept {
  Access needed = asked & (Access::remote_read | Access::remote_write | Access::remote_atomic);
  if (allows(asked, Access::local_write)) needed = needed | Access::remote_write;
  return needed == Access::none ? Access::remote_read : needed;
}

Access rights_of_view(Access needed) noexcept {
  return needed == Access::remote_read ? needed : Access::remote_read | Access::remote_write;
}

Buffer buffer_of(const component::Alias& alias, Buffer exported, Access rights) noexcept {
  const Buffer viewed{exported.memory(), alias.address, exported.size(), alias.device};
  return rights == Access::remote_read ? viewed.as_const() : viewed;
}

// The lease that a transfer needs, if any.
template <Direction direction>
std::optional<Use> lease_for(const component::MechanismTraits& traits, bool on_host) noexcept {
  using component::Writes;
  if (direction == Direction::read) {
    return traits.leases_reads ? std::optional{Use::view} : std::nullopt;
  }
  if (traits.writes == Writes::by_owner) return std::nullopt;
  const bool fenced = traits.writes == Writes::fenced && (on_host || !traits.any_local_memory) &&
                      copying::can_fence_writes();
  return fenced ? Use::fenced_write : Use::write;
}

}  // namespace

// Makes the owner wait at the end of the loan.
class PeerState::Lease {
 public:
  Lease(share::Connection& connection, component::ExportId id) noexcept
      : connection_{connection}, id_{id} {}
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() {
    if (taken_) connection_.leases().give_back(id_, use_);
  }

  bool take(Use use) noexcept {
    use_ = use;
    taken_ = connection_.leases().take(id_, use, connection_.exports());
    return taken_;
  }
  void pass_on() noexcept { taken_ = false; }

  Error refusal() const noexcept {
    if (!connection_.is_live(id_)) return connection_.why_ended();
    return Error::literal(Errc::exhausted, "one export has 16 million Views; reset some");
  }

 private:
  share::Connection& connection_;
  const component::ExportId id_;
  Use use_ = Use::view;
  bool taken_ = false;
};

[[gnu::always_inline]] inline bool PeerState::check_handle(Wire wire, Access needed,
                                                           share::Handle& handle) const noexcept {
  return !mark_.inherited() && handle.try_read(wire) && handle.endpoint() == owner_ &&
         connection_.is_live(handle.id()) && allows(handle.access(), needed);
}

Error PeerState::why_refused(Wire wire, Access needed) const noexcept {
  if (mark_.inherited()) return os::forked_error("peer");
  const auto handle = share::Handle::read(wire);
  PINYARD_TRY(handle);
  if (handle->endpoint() != owner_) {
    return Error::literal(Errc::invalid,
                          "this handle comes from another endpoint than this peer's");
  }
  if (!connection_.is_live(handle->id())) return connection_.why_ended();
  return missing_access(handle->access(), needed);
}

template <Direction direction, class Copy>
[[gnu::always_inline]] inline Result<void> PeerState::copy_by_best_route(
    const share::Handle& handle, bool on_host, Copy copy) {
  constexpr bool reading = direction == Direction::read;
  if (frozen_.load()) return checkpoints::frozen_error();

  component::Reasons declined;
  for (const auto& route : routes_) {
    if (!handle.carried_by(route->index())) continue;
    connection_.leases().subscribe(route->index());
    Lease lease{connection_, handle.id()};
    const std::optional<Use> use = lease_for<direction>(route->mechanism().traits(), on_host);
    if (use && !lease.take(*use)) return lease.refusal();

    Result<void> result = copy(*route, handle.exported(route->index()));
    // Pairs with the fence in ExportTable::end(): bytes of the buffer's next use never pass.
    share::memory_fence(std::memory_order_acquire);
    if (frozen_.load()) [[unlikely]] {
      route->link().drop_idle();  // a checkpoint began meanwhile, and missed what this cached
    }
    // A finished write stands: its last byte may be just what made the owner end the export.
    if ((reading || !result) && !connection_.is_live(handle.id())) return connection_.why_ended();
    if (!declines(result)) return result;
    declined.add(route->mechanism().name(), std::move(result).error());
  }
  return no_route(reading ? "read" : "write", handle.buffer().memory(), declined);
}

template <Direction direction>
Result<void> PeerState::transfer(Wire wire, std::size_t offset, Buffer local) {
  constexpr Access needed =
      direction == Direction::read ? Access::remote_read : Access::remote_write;
  share::Handle handle;
  if (!check_handle(wire, needed, handle)) return why_refused(wire, needed);
  if (!fits(offset, local.size(), handle.buffer().size())) [[unlikely]] {
    return outside(offset, local.size(), handle.buffer());
  }
  if (local.size() == 0) return {};
  if (!share::is_usable(direction, local, local.size())) [[unlikely]] {
    return share::why_unusable(direction, local, local.size());
  }
  return copy_by_best_route<direction>(
      handle, local.memory() == Memory::host,
      [&](share::Route& route, const component::RemoteBuffer& exported) {
        return route.copy(direction, exported, offset, local);
      });
}

template <Direction direction>
Result<void> PeerState::transfer(Wire wire, std::span<const Piece> pieces) {
  constexpr Access needed =
      direction == Direction::read ? Access::remote_read : Access::remote_write;
  share::Handle handle;
  if (!check_handle(wire, needed, handle)) return why_refused(wire, needed);
  const auto list = share::check_list(direction, pieces, handle.buffer());
  PINYARD_TRY(list);
  if (list->bytes == 0) return {};
  return copy_by_best_route<direction>(
      handle, list->on_host, [&](share::Route& route, const component::RemoteBuffer& exported) {
        return route.copy(direction, exported, *list);
      });
}

template Result<void> PeerState::transfer<Direction::read>(Wire, std::span<const Piece>);
template Result<void> PeerState::transfer<Direction::write>(Wire, std::span<const Piece>);
template Result<void> PeerState::transfer<Direction::read>(Wire, std::size_t, Buffer);
template Result<void> PeerState::transfer<Direction::write>(Wire, std::size_t, Buffer);

Result<View> PeerState::map(Wire wire, Access access, const MapOptions& options) {
  const component::ExportId id = share::Handle::unchecked_id(wire);
  share::CachedMapping* const cached = mappings_.find(id);
  if (cached != nullptr && !mark_.inherited() && cached->enter(id)) {
    AtScopeEnd missed{[&] { leave(*cached); }};
    const component::Hazard hazard =
        cached->serves(wire, access) ? cached->protect() : component::Hazard{};
    if (hazard && connection_.is_live(id) && !frozen_.load()) [[likely]] {
      missed.dismiss();
      return View{cached->buffer(),
                  {this, cached, hazard.handle(), id.serial, id.slot, from_cache}};
    }
    hazard.release();
  }
  return map_uncached(wire, access, options);
}

[[gnu::noinline]] Result<View> PeerState::map_uncached(Wire wire, Access access,
                                                       const MapOptions& options) {
  const Access needed = needed_to_map(access);
  share::Handle handle;
  if (!check_handle(wire, needed, handle)) return why_refused(wire, needed);
  if (component::is_all_memory(handle.buffer())) [[unlikely]] {
    return Error::literal(Errc::unsupported, "this export is all of a process; give map() a range");
  }
  Result<View> view = map_checked(handle, Range::of(handle.buffer()), needed, options);
  if (view && view->state_.hazard != nullptr && mappings_.is_repeat(handle.id())) [[unlikely]] {
    cache_mapping(wire, handle, access, *routes_[view->state_.route]);
  }
  return view;
}

// The cache gets an alias of its own. Nothing is lost if this fails.
void PeerState::cache_mapping(Wire wire, const share::Handle& handle, Access access,
                              const share::Route& route) noexcept {
  if (wire.size() > share::CachedMapping::longest_handle || handle.buffer().size() == 0) return;
  share::CachedMapping& cached = mappings_.of(handle.id());
  if (!cached.enter(handle.id())) return;
  const Access rights = rights_of_view(needed_to_map(access));
  const auto alias =
      guarded([&] { return route.link().map(handle.exported(route.index()), rights, {}); });
  if (alias) {
    cached.keep(wire, access, buffer_of(*alias, handle.buffer(), rights), route.link(), *alias);
  }
  leave(cached);
}

Result<View> PeerState::map(Wire wire, std::size_t offset, std::size_t size, Access access,
                            const MapOptions& options) {
  const Access needed = needed_to_map(access);
  share::Handle handle;
  if (!check_handle(wire, needed, handle)) return why_refused(wire, needed);
  if (!fits(offset, size, handle.buffer().size())) return outside(offset, size, handle.buffer());
  if (component::is_all_memory(handle.buffer())) {
    return map_checked(handle, Range::of(offset, size), needed, options);
  }
  Result<View> view = map(wire, access, options);
  if (view) view->buffer_ = *view->buffer_.slice(offset, size);
  return view;
}

// `range` is all of the buffer, unless that is all memory.
Result<View> PeerState::map_checked(const share::Handle& handle, Range range, Access needed,
                                    const MapOptions& options) {
  const Access rights = rights_of_view(needed);
  const bool whole = !component::is_all_memory(handle.buffer());
  const Buffer viewed{handle.buffer().memory(), range.begin, range.size()};

  users_.fetch_add(one_view);
  AtScopeEnd uncount{[this] { users_.fetch_sub(one_view); }};
  if (frozen_.load()) return checkpoints::frozen_error();
  Lease lease{connection_, handle.id()};
  if (!lease.take(Use::view)) return lease.refusal();

  component::Reasons declined;
  for (std::uint32_t place = 0; place < routes_.size(); ++place) {
    const share::Route& route = *routes_[place];
    if (!handle.carried_by(route.index())) continue;
    connection_.leases().subscribe(route.index());
    const component::RemoteBuffer exported = handle.exported(route.index());
    auto alias = whole ? route.link().map(exported, rights, options)
                       : route.link().map_range(exported, range, rights);
    if (alias) [[likely]] {
      lease.pass_on();
      uncount.dismiss();
      return View{
          buffer_of(*alias, viewed, rights),
          {this, alias->hold, alias->hazard.handle(), handle.id().serial, handle.id().slot, place}};
    }
    if (!connection_.is_live(handle.id())) return connection_.why_ended();
    if (!declines(alias)) return std::move(alias).error();
    declined.add(route.mechanism().name(), std::move(alias).error());
  }
  return no_route("map", handle.buffer().memory(), declined);
}

void PeerState::release_view(const ViewState& view) noexcept {
  if (mark_.inherited() || os::ExitCheck::in_signal_handler()) return;
  // In this order, so that the invalidation which follows the last lease finds the mapping idle.
  component::Hazard{view.hazard}.release();
  if (view.route == from_cache) return leave(*static_cast<share::CachedMapping*>(view.hold));
  routes_[view.route]->link().unmap(view.hold);
  connection_.leases().give_back({view.serial, view.slot}, Use::view);
  release(one_view);
}

bool PeerState::stale(const ViewState& view) const noexcept {
  // Pairs with the fence in ExportTable::end(): a View that is not stale has shown good bytes.
  share::memory_fence(std::memory_order_acquire);
  if (mark_.inherited() || !connection_.is_live({view.serial, view.slot})) return true;
  return view.route != from_cache && !routes_[view.route]->link().is_current(view.hold);
}

Result<std::string_view> PeerState::mechanism(Wire wire) const {
  share::Handle handle;
  if (!check_handle(wire, Access::none, handle)) return why_refused(wire, Access::none);
  component::Reasons declined;
  for (const auto& route : routes_) {
    if (!handle.carried_by(route->index())) continue;
    auto health = route->link().health();
    if (health) return route->mechanism().name();
    declined.add(route->mechanism().name(), std::move(health).error());
  }
  return no_route("reach", handle.buffer().memory(), declined);
}

Result<std::string_view> PeerState::mechanism(Wire wire, std::size_t offset, std::size_t size) {
  share::Handle handle;
  if (!check_handle(wire, Access::none, handle)) return why_refused(wire, Access::none);
  if (!fits(offset, size, handle.buffer().size())) return outside(offset, size, handle.buffer());
  if (frozen_.load()) return checkpoints::frozen_error();
  const Range range = Range::of(handle.buffer().address() + offset, size);
  component::Reasons declined;
  for (const auto& route : routes_) {
    if (!handle.carried_by(route->index())) continue;
    auto reached = route->link().reaches(handle.exported(route->index()), range);
    if (reached) return route->mechanism().name();
    if (!declines(reached)) return std::move(reached).error();
    declined.add(route->mechanism().name(), std::move(reached).error());
  }
  return no_route("reach", handle.buffer().memory(), declined);
}

Error PeerState::no_route(const char* verb, Memory memory,
                          const component::Reasons& declined) const {
  return fail(declined.code(), "no mechanism can ", verb, " this ", to_string(memory), " memory",
              memory == Memory::host ? "; `mapped` can, in a block of a shared Pool" : "",
              declined.text(), absent_.text());
}

}  // namespace pinyard::detail
