#include <vector>

#include <pinyard/share.hpp>

#include "api/c/edge.hpp"

using namespace pinyard;

static_assert(PINYARD_MAX_ADDRESS_SIZE == max_address_size &&
              PINYARD_MAX_HANDLE_SIZE == max_handle_size && PINYARD_MAX_PIECES == max_pieces);

namespace pinyard::c {

template <>
struct Behind<pinyard_endpoint> {
  using Owner = Endpoint;
};
template <>
struct Behind<pinyard_export> {
  using Owner = Export;
};
template <>
struct Behind<pinyard_peer> {
  using Owner = Peer;
};
template <>
struct Behind<pinyard_view> {
  using Owner = View;
};

namespace {

template <class Options>
Result<std::optional<Stream>> stream_from(const Options* options) noexcept {
  const auto given = read_struct(options);
  PINYARD_TRY(given);
  PINYARD_TRY(require_known(given->flags, PINYARD_ON_STREAM, "the options' flags"));
  if (given->flags == 0 && given->stream == nullptr) return std::optional<Stream>{};
  return std::optional{Stream{given->stream}};
}

Result<std::vector<Piece>> pieces_from(const pinyard_piece* given, std::size_t count) {
  if (count > max_pieces) {
    return fail(Errc::invalid, "a list has ", count, " pieces, and the limit is ", max_pieces);
  }
  if (count != 0) PINYARD_TRY(require(given, "the list of pieces"));
  std::vector<Piece> pieces;
  pieces.reserve(count);
  for (const pinyard_piece& piece : std::span{given, count}) {
    const auto local = buffer_from(piece.local);
    PINYARD_TRY(local);
    pieces.push_back({piece.offset, *local, piece.count, piece.stride, piece.local_stride});
  }
  return pieces;
}

template <class Ask>
pinyard_status store_name(const char** name, Ask ask) {
  return run([&]() -> Result<void> {
    PINYARD_TRY(require(name, "the place for the name"));
    const Result<std::string_view> answer = ask();
    *name = answer ? answer->data() : nullptr;
    PINYARD_TRY(answer);
    return {};
  });
}

}  // namespace
}  // namespace pinyard::c

pinyard_status pinyard_endpoint_create(const pinyard_endpoint_options* options,
                                       pinyard_endpoint** endpoint) {
  return c::create(endpoint, [&]() -> Result<Endpoint> {
    const auto given = c::read_struct(options);
    PINYARD_TRY(given);
    PINYARD_TRY(c::require_known(given->flags,
                                 PINYARD_ENDPOINT_ANY_PTRACER | PINYARD_ENDPOINT_OTHER_USERS,
                                 "an endpoint's flags"));
    return Endpoint::create(
        {.mechanisms = c::text_from(given->mechanisms),
         .path = c::text_from(given->path),
         .allow_any_ptracer = (given->flags & PINYARD_ENDPOINT_ANY_PTRACER) != 0,
         .allow_other_users = (given->flags & PINYARD_ENDPOINT_OTHER_USERS) != 0});
  });
}

const void* pinyard_endpoint_address(const pinyard_endpoint* endpoint, size_t* size) {
  return c::to_c(c::owner(endpoint).address(), size);
}

pinyard_status pinyard_endpoint_share(pinyard_endpoint* endpoint, pinyard_buffer buffer,
                                      pinyard_access access, const pinyard_share_options* options,
                                      pinyard_export** loan) {
  return c::create(loan, [&]() -> Result<Export> {
    const auto lent = c::buffer_from(buffer);
    PINYARD_TRY(lent);
    const auto after = c::stream_from(options);
    PINYARD_TRY(after);
    return c::owner(endpoint).share(*lent, Access{access}, {.after = *after});
  });
}

pinyard_status pinyard_endpoint_share_all(pinyard_endpoint* endpoint, pinyard_access access,
                                          pinyard_export** loan) {
  return c::create(loan, [&] { return c::owner(endpoint).share_all(Access{access}); });
}

pinyard_status pinyard_endpoint_connect(pinyard_endpoint* endpoint, const void* address,
                                        size_t address_size, pinyard_peer** peer) {
  return c::create(peer,
                   [&] { return c::owner(endpoint).connect(c::wire_from(address, address_size)); });
}

pinyard_status pinyard_endpoint_connect_within(pinyard_endpoint* endpoint, const void* address,
                                               size_t address_size, uint64_t wait,
                                               pinyard_peer** peer) {
  return c::create(peer, [&] {
    return c::owner(endpoint).connect(c::wire_from(address, address_size), c::wait_from(wait));
  });
}

void pinyard_endpoint_destroy(pinyard_endpoint* endpoint) { c::destroy(endpoint); }

const void* pinyard_export_handle(const pinyard_export* loan, size_t* size) {
  return c::to_c(c::owner(loan).handle(), size);
}

pinyard_status pinyard_export_revoke(pinyard_export* loan, uint64_t wait) {
  return c::run([&] { return c::owner(loan).revoke(c::wait_from(wait)); });
}

void pinyard_export_destroy(pinyard_export* loan) { c::destroy(loan); }

pinyard_status pinyard_peer_map(pinyard_peer* peer, const void* handle, size_t handle_size,
                                pinyard_access access, const pinyard_map_options* options,
                                pinyard_view** view) {
  return c::create(view, [&]() -> Result<View> {
    const auto before = c::stream_from(options);
    PINYARD_TRY(before);
    return c::owner(peer).map(c::wire_from(handle, handle_size), Access{access},
                              {.before = *before});
  });
}

pinyard_status pinyard_peer_map_range(pinyard_peer* peer, const void* handle, size_t handle_size,
                                      size_t offset, size_t size, pinyard_access access,
                                      const pinyard_map_options* options, pinyard_view** view) {
  return c::create(view, [&]() -> Result<View> {
    const auto before = c::stream_from(options);
    PINYARD_TRY(before);
    return c::owner(peer).map(c::wire_from(handle, handle_size), offset, size, Access{access},
                              {.before = *before});
  });
}

pinyard_status pinyard_peer_read(pinyard_peer* peer, const void* handle, size_t handle_size,
                                 size_t offset, pinyard_buffer to) {
  return c::run([&]() -> Result<void> {
    const auto buffer = c::buffer_from(to);
    PINYARD_TRY(buffer);
    return c::owner(peer).read(c::wire_from(handle, handle_size), offset, *buffer);
  });
}

pinyard_status pinyard_peer_write(pinyard_peer* peer, const void* handle, size_t handle_size,
                                  size_t offset, pinyard_buffer from) {
  return c::run([&]() -> Result<void> {
    const auto buffer = c::buffer_from(from);
    PINYARD_TRY(buffer);
    return c::owner(peer).write(c::wire_from(handle, handle_size), offset, *buffer);
  });
}

pinyard_status pinyard_peer_read_list(pinyard_peer* peer, const void* handle, size_t handle_size,
                                      const pinyard_piece* pieces, size_t count) {
  return c::run([&]() -> Result<void> {
    const auto list = c::pieces_from(pieces, count);
    PINYARD_TRY(list);
    return c::owner(peer).read(c::wire_from(handle, handle_size), *list);
  });
}

pinyard_status pinyard_peer_write_list(pinyard_peer* peer, const void* handle, size_t handle_size,
                                       const pinyard_piece* pieces, size_t count) {
  return c::run([&]() -> Result<void> {
    const auto list = c::pieces_from(pieces, count);
    PINYARD_TRY(list);
    return c::owner(peer).write(c::wire_from(handle, handle_size), *list);
  });
}

pinyard_status pinyard_peer_mechanism(const pinyard_peer* peer, const void* handle,
                                      size_t handle_size, const char** name) {
  return c::store_name(name,
                       [&] { return c::owner(peer).mechanism(c::wire_from(handle, handle_size)); });
}

pinyard_status pinyard_peer_mechanism_at(pinyard_peer* peer, const void* handle, size_t handle_size,
                                         size_t offset, size_t size, const char** name) {
  return c::store_name(name, [&] {
    return c::owner(peer).mechanism_at(c::wire_from(handle, handle_size), offset, size);
  });
}

pinyard_status pinyard_peer_supports(const pinyard_peer* peer, const char* mechanism) {
  return c::run([&] { return c::owner(peer).supports(c::text_from(mechanism)); });
}

void pinyard_peer_destroy(pinyard_peer* peer) { c::destroy(peer); }

pinyard_buffer pinyard_view_buffer(const pinyard_view* view) {
  return c::to_c(c::owner(view).buffer());
}

int pinyard_view_stale(const pinyard_view* view) { return c::owner(view).stale(); }

void pinyard_view_destroy(pinyard_view* view) { c::destroy(view); }
