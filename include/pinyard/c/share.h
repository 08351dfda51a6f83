/* Share. Access catches mistakes; a connected peer is trusted, not confined. */
#ifndef PINYARD_C_SHARE_H
#define PINYARD_C_SHARE_H

#include <pinyard/c/base.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pinyard_endpoint pinyard_endpoint;
typedef struct pinyard_export pinyard_export;
typedef struct pinyard_peer pinyard_peer;
typedef struct pinyard_view pinyard_view;

#define PINYARD_MAX_ADDRESS_SIZE 1024
#define PINYARD_MAX_HANDLE_SIZE 512
#define PINYARD_MAX_PIECES 1048576

#define PINYARD_ENDPOINT_ANY_PTRACER 1u /* lets cma work under Yama */
#define PINYARD_ENDPOINT_OTHER_USERS 2u /* admits anyone who has the address */

typedef struct pinyard_endpoint_options {
  size_t struct_size;
  const char* mechanisms; /* "cma,relay" or "^xpmem"; NULL: the best that works */
  const char* path;       /* a socket file, for peers in other namespaces */
  uint64_t flags;
} pinyard_endpoint_options;

#define PINYARD_ON_STREAM 1u /* a NULL `stream` is the default stream, rather than none */

typedef struct pinyard_share_options {
  size_t struct_size;
  uint64_t flags;
  void* stream; /* peers see the buffer as this stream's work so far leaves it */
} pinyard_share_options;

typedef struct pinyard_map_options {
  size_t struct_size;
  uint64_t flags;
  void* stream; /* this stream waits for that work, rather than the caller */
} pinyard_map_options;

/* `count` rows of local.size bytes. Row i lies at offset + i * stride in the lent buffer, and at
 * local.address + i * local_stride here. A stride of 0 means that the rows touch. It never grows.
 */
typedef struct pinyard_piece {
  size_t offset;
  pinyard_buffer local;
  size_t count; /* 1 for a plain range; 0 copies nothing */
  size_t stride;
  size_t local_stride;
} pinyard_piece;

PINYARD_API pinyard_status pinyard_endpoint_create(const pinyard_endpoint_options* options,
                                                   pinyard_endpoint** endpoint);
/* What peers connect to. It holds a secret. The bytes live as long as the handle. */
PINYARD_API const void* pinyard_endpoint_address(const pinyard_endpoint* endpoint, size_t* size);
/* The buffer must stay allocated while it is lent. */
PINYARD_API pinyard_status pinyard_endpoint_share(pinyard_endpoint* endpoint, pinyard_buffer buffer,
                                                  pinyard_access access,
                                                  const pinyard_share_options* options,
                                                  pinyard_export** loan);
/* Lends all host memory of this process, now and later: an offset is an address. */
PINYARD_API pinyard_status pinyard_endpoint_share_all(pinyard_endpoint* endpoint,
                                                      pinyard_access access, pinyard_export** loan);
PINYARD_API pinyard_status pinyard_endpoint_connect(pinyard_endpoint* endpoint, const void* address,
                                                    size_t address_size, pinyard_peer** peer);
/* `wait` bounds this call, and each later wait of that peer for its owner. */
PINYARD_API pinyard_status pinyard_endpoint_connect_within(pinyard_endpoint* endpoint,
                                                           const void* address, size_t address_size,
                                                           uint64_t wait, pinyard_peer** peer);
PINYARD_API void pinyard_endpoint_destroy(pinyard_endpoint* endpoint);

/* For any peer of the endpoint. The bytes live as long as the loan's handle. */
PINYARD_API const void* pinyard_export_handle(const pinyard_export* loan, size_t* size);
/* Ends the loan and waits. Success: no live peer writes or views it. Destroy it afterwards. */
PINYARD_API pinyard_status pinyard_export_revoke(pinyard_export* loan, uint64_t wait);
/* Ends the loan. On return no peer's write can land any more. It never waits for a view. */
PINYARD_API void pinyard_export_destroy(pinyard_export* loan);

/* Aliases the whole buffer or fails; never copies. */
PINYARD_API pinyard_status pinyard_peer_map(pinyard_peer* peer, const void* handle,
                                            size_t handle_size, pinyard_access access,
                                            const pinyard_map_options* options,
                                            pinyard_view** view);
/* Aliases a part of the buffer. */
PINYARD_API pinyard_status pinyard_peer_map_range(pinyard_peer* peer, const void* handle,
                                                  size_t handle_size, size_t offset, size_t size,
                                                  pinyard_access access,
                                                  const pinyard_map_options* options,
                                                  pinyard_view** view);
PINYARD_API pinyard_status pinyard_peer_read(pinyard_peer* peer, const void* handle,
                                             size_t handle_size, size_t offset, pinyard_buffer to);
PINYARD_API pinyard_status pinyard_peer_write(pinyard_peer* peer, const void* handle,
                                              size_t handle_size, size_t offset,
                                              pinyard_buffer from);
/* A list in one call, in its order. Every range is checked before any byte is copied. */
PINYARD_API pinyard_status pinyard_peer_read_list(pinyard_peer* peer, const void* handle,
                                                  size_t handle_size, const pinyard_piece* pieces,
                                                  size_t count);
PINYARD_API pinyard_status pinyard_peer_write_list(pinyard_peer* peer, const void* handle,
                                                   size_t handle_size, const pinyard_piece* pieces,
                                                   size_t count);
/* What a read would use, such as "cma". The name lives as long as the process. */
PINYARD_API pinyard_status pinyard_peer_mechanism(const pinyard_peer* peer, const void* handle,
                                                  size_t handle_size, const char** name);
/* The same for one range. After pinyard_endpoint_share_all the answer depends on it. */
PINYARD_API pinyard_status pinyard_peer_mechanism_at(pinyard_peer* peer, const void* handle,
                                                     size_t handle_size, size_t offset, size_t size,
                                                     const char** name);
/* PINYARD_OK if the mechanism works with this peer; otherwise the last error says why not. */
PINYARD_API pinyard_status pinyard_peer_supports(const pinyard_peer* peer, const char* mechanism);
PINYARD_API void pinyard_peer_destroy(pinyard_peer* peer);

PINYARD_API pinyard_buffer pinyard_view_buffer(const pinyard_view* view);
/* Whether the loan has ended or the owner has gone. */
PINYARD_API int pinyard_view_stale(const pinyard_view* view);
PINYARD_API void pinyard_view_destroy(pinyard_view* view);

#ifdef __cplusplus
}
#endif

#endif
