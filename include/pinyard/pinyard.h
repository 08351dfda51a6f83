/* pinyard's C interface. It is C99. Each call does what its C++ namesake does.
 *
 * - A call that can fail returns a pinyard_status, and pinyard_last_error() then gives the cause.
 *   A handle that it was to make is set to NULL.
 * - Handles are opaque. Each has one call that ends it, which takes NULL too. A handle keeps what
 *   it depends on alive, so they may end in any order and on any thread.
 * - Caches, pools, senders, endpoints and peers serve any number of threads at once; the other
 *   handles serve one at a time. In a forked child, inherited handles answer PINYARD_FORKED.
 * - Set a struct's `struct_size` to its sizeof, and zero the rest: zero is each field's default.
 *   NULL options are all defaults.
 * - Strings end in a null byte, and are copied where they are kept.
 * - PINYARD_API and PINYARD_ENUM_BASE serve this header alone.
 */
#ifndef PINYARD_PINYARD_H
#define PINYARD_PINYARD_H

#include <stddef.h>
#include <stdint.h>

/* Where the compiler can, calls skip the jump through the procedure linkage table. */
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ >= 6
#define PINYARD_API __attribute__((visibility("default"), noplt))
#else
#define PINYARD_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
#define PINYARD_ENUM_BASE : uint32_t /* so that C++ can hold any value that C passes */
extern "C" {
#else
#define PINYARD_ENUM_BASE
#endif

/* ---- Errors */

typedef enum pinyard_status PINYARD_ENUM_BASE {
  PINYARD_OK = 0,
  PINYARD_INVALID = 1,     /* an argument makes no sense */
  PINYARD_EXHAUSTED = 2,   /* memory, a pool or a limit ran out */
  PINYARD_UNSUPPORTED = 3, /* this machine, release or kind of memory cannot do it */
  PINYARD_DENIED = 4,      /* a permission or an access right is missing */
  PINYARD_BUSY = 5,        /* somebody else still uses it */
  PINYARD_STALE = 6,       /* a handle or ticket is no longer current */
  PINYARD_GONE = 7,        /* the other side has closed or died */
  PINYARD_CORRUPT = 8,     /* stored or received bytes failed their check */
  PINYARD_FORKED = 9,      /* the handle was inherited through fork() */
  PINYARD_TIMED_OUT = 10,
  PINYARD_SYSTEM = 11,     /* another failure of the kernel or a driver */
  PINYARD_INTERRUPTED = 12 /* an interrupt function ended a wait */
} pinyard_status;

/* Such as "exhausted". Never NULL. */
PINYARD_API const char* pinyard_status_name(pinyard_status status);
/* The message of this thread's last failure, valid until its next; "" before the first. */
PINYARD_API const char* pinyard_last_error(void);
/* Its errno or driver's code; 0 if there is none. */
PINYARD_API int pinyard_last_native_error(void);
/* For callbacks: makes this the thread's last failure, and returns `status`. */
PINYARD_API pinyard_status pinyard_set_error(pinyard_status status, const char* message,
                                             int native);

/* Waits are in nanoseconds. */
#define PINYARD_FOREVER UINT64_MAX

/* ---- Buffers */

typedef enum pinyard_memory PINYARD_ENUM_BASE {
  PINYARD_MEMORY_HOST = 0,
  PINYARD_MEMORY_MMIO = 1,
  PINYARD_MEMORY_CUDA = 2,
  PINYARD_MEMORY_CUDA_MANAGED = 3
} pinyard_memory;

/* A set of rights; local read is implied. */
typedef uint32_t pinyard_access;
#define PINYARD_ACCESS_NONE 0u
#define PINYARD_ACCESS_LOCAL_WRITE 1u
#define PINYARD_ACCESS_REMOTE_READ 2u
#define PINYARD_ACCESS_REMOTE_WRITE 4u
#define PINYARD_ACCESS_REMOTE_ATOMIC 8u
#define PINYARD_ACCESS_ALL 15u

#define PINYARD_BUFFER_READ_ONLY 1u /* pinyard refuses to write through it; host memory only */

/* A borrowed range. It is passed by value and never grows. Only host and managed memory take plain
 * loads and stores: use pinyard_copy() for the rest. */
typedef struct pinyard_buffer {
  void* address;
  size_t size;
  pinyard_memory memory;
  int32_t device;
  uint64_t flags;
} pinyard_buffer;

PINYARD_API pinyard_buffer pinyard_host(void* address, size_t size);
PINYARD_API pinyard_buffer pinyard_host_const(const void* address, size_t size);
/* Asks the device drivers what kind of memory this is. */
PINYARD_API pinyard_status pinyard_classify(void* address, size_t size, pinyard_buffer* buffer);
PINYARD_API pinyard_status pinyard_slice(pinyard_buffer whole, size_t offset, size_t size,
                                         pinyard_buffer* part);
/* Copies all of `from` to the start of `to`, between any two kinds of memory. */
PINYARD_API pinyard_status pinyard_copy(pinyard_buffer to, pinyard_buffer from);

/* ---- Register */

typedef struct pinyard_cache pinyard_cache;
typedef struct pinyard_registration pinyard_registration;

typedef enum pinyard_watch PINYARD_ENUM_BASE {
  PINYARD_WATCH_AUTOMATIC = 0, /* the fastest safe way; what cannot be watched is not cached */
  PINYARD_WATCH_STRICT = 1,    /* no code is patched; each hit asks the kernel */
  PINYARD_WATCH_MANUAL = 2     /* the caller reports lost pages */
} pinyard_watch;

typedef enum pinyard_keep PINYARD_ENUM_BASE {
  PINYARD_KEEP_CACHED = 0,     /* stays after release, until evicted or its pages go */
  PINYARD_KEEP_PERSISTENT = 1, /* as cached, but never evicted */
  PINYARD_KEEP_WHILE_HELD = 2, /* shared among holders; deregistered at the last release */
  PINYARD_KEEP_BYPASS = 3      /* of its own, for just these pages; deregistered at release */
} pinyard_keep;

typedef struct pinyard_cache_options {
  size_t struct_size;
  const char* name;   /* shown in statistics; caches of one name evict for each other */
  size_t max_bytes;   /* 0: a finite default that fits the machine and the registrar */
  size_t max_entries; /* 0: likewise */
  size_t max_entry_bytes;
  pinyard_watch watch;
} pinyard_cache_options;

typedef struct pinyard_acquire_options {
  size_t struct_size;
  pinyard_keep keep;
  uint32_t strong_ordering; /* a flag; only an entry with the same ordering matches */
  uint32_t tag;             /* the registrar's own bits; only equal tags match */
} pinyard_acquire_options;

typedef struct pinyard_cache_stats {
  size_t struct_size;
  uint64_t hits, misses, unwatched, evictions, invalidations, entries, bytes;
} pinyard_cache_stats;

typedef struct pinyard_pin_request {
  size_t struct_size;
  pinyard_buffer range;
  pinyard_access access;
  uint32_t strong_ordering;
  uint32_t tag;
} pinyard_pin_request;

#define PINYARD_MAX_KEY_SIZE 256
#define PINYARD_REGISTRAR_EXCLUSIVE 1u     /* registrations may not overlap */
#define PINYARD_REGISTRAR_NO_IDLE 2u       /* PINYARD_KEEP_CACHED acts as PINYARD_KEEP_WHILE_HELD */
#define PINYARD_REGISTRAR_NO_BACKGROUND 4u /* never call it from a thread of pinyard's */

/* The device whose registrations a cache keeps. The calls may come from any thread, several at
 * once, and may allocate, unmap or use another cache. */
typedef struct pinyard_registrar {
  size_t struct_size;
  void* context;
  size_t key_size; /* bytes that pin() fills; aligned for any scalar, and in place until unpin() */
  /* PINYARD_EXHAUSTED makes the cache evict and try again. To give a cause, return
   * pinyard_set_error() or pinyard_pin_error(). */
  pinyard_status (*pin)(void* context, const pinyard_pin_request* request, void* key);
  void (*unpin)(void* context, const void* key);
  void (*destroy)(void* context); /* optional: once, after the last unpin, if a cache was made */
  size_t max_bytes;               /* the device's limits; 0: none */
  size_t max_entries;
  size_t max_entry_bytes;
  uint64_t flags;
} pinyard_registrar;

/* Sets the error for a pin that `call` refused with this errno, naming the limit that was met. */
PINYARD_API pinyard_status pinyard_pin_error(const char* call, int error_number);

PINYARD_API pinyard_status pinyard_cache_create(const pinyard_registrar* registrar,
                                                const pinyard_cache_options* options,
                                                pinyard_cache** cache);

/* Caches on pinyard's own registrars. What they are given must outlive the cache and all its
 * registrations. Each is PINYARD_UNSUPPORTED without its vendor's shared library, or if pinyard was
 * built without that library's headers. */
struct io_uring;
struct ibv_pd;
struct ibv_mr;
struct fid_domain;
struct fid_ep;
struct fid_mr;
struct fi_info;

typedef struct pinyard_verbs_key {
  struct ibv_mr* region;
  uint32_t lkey;
  uint32_t rkey;
} pinyard_verbs_key;

typedef struct pinyard_fabric_key {
  struct fid_mr* region;
  void* descriptor;
  uint64_t remote_key;
  uintptr_t origin; /* a peer reaches `address` by naming `address - origin` */
} pinyard_fabric_key;

typedef struct pinyard_cuda_host_key {
  void* host;
  uint64_t device_pointer; /* of `host`, for kernels */
} pinyard_cuda_host_key;

/* The key is private. */
PINYARD_API pinyard_status pinyard_cache_create_mlock(const pinyard_cache_options* options,
                                                      pinyard_cache** cache);
/* The key is a pinyard_cuda_host_key. Unless `keep_idle`, nothing stays registered after release,
 * since an idle entry makes the application's own cuMemHostRegister() fail. With it, pool memory
 * does, and any memory under PINYARD_WATCH_MANUAL. */
PINYARD_API pinyard_status pinyard_cache_create_cuda_host(int device, int keep_idle,
                                                          const pinyard_cache_options* options,
                                                          pinyard_cache** cache);
/* The key is an int, the buf_index. `slots` is the size of the ring's table; 0: the largest. */
PINYARD_API pinyard_status pinyard_cache_create_uring(struct io_uring* ring, unsigned slots,
                                                      const pinyard_cache_options* options,
                                                      pinyard_cache** cache);
/* Pools that are pinned once for any number of rings, until this and every cache made from it have
 * ended. `slots` is the size of each ring's table. PINYARD_UNSUPPORTED before Linux 6.12. */
struct pinyard_pool;
typedef struct pinyard_uring_buffers pinyard_uring_buffers;
PINYARD_API pinyard_status pinyard_uring_buffers_create(struct pinyard_pool* const* pools,
                                                        size_t count, unsigned slots,
                                                        pinyard_uring_buffers** buffers);
PINYARD_API void pinyard_uring_buffers_destroy(pinyard_uring_buffers* buffers);
/* As pinyard_cache_create_uring(), but the ring's table starts with those pools in it. */
PINYARD_API pinyard_status pinyard_cache_create_uring_shared(struct io_uring* ring,
                                                             const pinyard_uring_buffers* buffers,
                                                             const pinyard_cache_options* options,
                                                             pinyard_cache** cache);
/* The key is a pinyard_verbs_key. */
PINYARD_API pinyard_status pinyard_cache_create_verbs(struct ibv_pd* domain,
                                                      const pinyard_cache_options* options,
                                                      pinyard_cache** cache);
/* The key is a pinyard_fabric_key. `endpoint` is needed only with FI_MR_ENDPOINT. */
PINYARD_API pinyard_status pinyard_cache_create_fabric(struct fid_domain* domain,
                                                       const struct fi_info* info,
                                                       struct fid_ep* endpoint,
                                                       const pinyard_cache_options* options,
                                                       pinyard_cache** cache);

/* PINYARD_BUSY while any registration is held. After success the registrar is never called. */
PINYARD_API pinyard_status pinyard_cache_close(pinyard_cache* cache);
PINYARD_API void pinyard_cache_destroy(pinyard_cache* cache);

/* For host memory, and for any kind. Unless it is NULL, `key` gets pinyard_registration_key(),
 * which saves a call. */
PINYARD_API pinyard_status pinyard_cache_acquire(pinyard_cache* cache, const void* address,
                                                 size_t size, pinyard_access access,
                                                 const pinyard_acquire_options* options,
                                                 pinyard_registration** registration,
                                                 const void** key);
PINYARD_API pinyard_status pinyard_cache_acquire_buffer(pinyard_cache* cache, pinyard_buffer buffer,
                                                        pinyard_access access,
                                                        const pinyard_acquire_options* options,
                                                        pinyard_registration** registration,
                                                        const void** key);
/* Never pins. A miss is PINYARD_OK, with a NULL registration and key. */
PINYARD_API pinyard_status pinyard_cache_find(pinyard_cache* cache, pinyard_buffer buffer,
                                              pinyard_access access,
                                              const pinyard_acquire_options* options,
                                              pinyard_registration** registration,
                                              const void** key);
PINYARD_API pinyard_status pinyard_cache_invalidate(pinyard_cache* cache, pinyard_buffer buffer);
/* Drops idle entries, coldest first, and returns their bytes. SIZE_MAX: all of them. */
PINYARD_API size_t pinyard_cache_evict(pinyard_cache* cache, size_t bytes);
PINYARD_API pinyard_status pinyard_cache_get_stats(const pinyard_cache* cache,
                                                   pinyard_cache_stats* stats);
/* Tells every cache. It takes no lock and allocates nothing. */
PINYARD_API void pinyard_pages_lost(const void* address, size_t size);

/* What pin() wrote, until the release. */
PINYARD_API const void* pinyard_registration_key(const pinyard_registration* registration);
/* It may exceed the request. */
PINYARD_API pinyard_buffer pinyard_registration_range(const pinyard_registration* registration);
PINYARD_API pinyard_access pinyard_registration_access(const pinyard_registration* registration);
/* Whether its pages went while it was held. */
PINYARD_API int pinyard_registration_stale(const pinyard_registration* registration);
PINYARD_API void pinyard_registration_release(pinyard_registration* registration);

/* ---- Allocate */

typedef struct pinyard_pool pinyard_pool;
typedef struct pinyard_block pinyard_block;
typedef struct pinyard_sender pinyard_sender;
typedef struct pinyard_receiver pinyard_receiver;

typedef enum pinyard_heap PINYARD_ENUM_BASE {
  PINYARD_HEAP_AUTOMATIC = 0,
  PINYARD_HEAP_SLAB = 1,
  PINYARD_HEAP_RANGE = 2,
  PINYARD_HEAP_BUMP = 3
} pinyard_heap;

#define PINYARD_POOL_SHARED 1u  /* other processes may attach */
#define PINYARD_POOL_ON_NODE 2u /* bind it to the NUMA node `node` */

/* Each option is met, or the call fails. */
typedef struct pinyard_pool_options {
  size_t struct_size;
  size_t size;
  uint64_t flags;
  const char* path; /* NULL: anonymous, gone with its last member */
  size_t page_size; /* 0: huge pages where they can be had */
  pinyard_memory memory;
  int32_t device;
  int32_t node;
  pinyard_heap heap;
  const char* name; /* for pinyard_pool_find(); implies PINYARD_POOL_SHARED. NULL: none */
} pinyard_pool_options;

typedef struct pinyard_pool_stats {
  size_t struct_size;
  uint64_t capacity, used, in_transit, members;
} pinyard_pool_stats;

/* Moves one block between members of a pool, over the caller's own transport. */
typedef struct pinyard_ticket {
  uint64_t opaque[2];
} pinyard_ticket;

PINYARD_API pinyard_status pinyard_pool_create(const pinyard_pool_options* options,
                                               pinyard_pool** pool);
/* "size=1G,shared,page_size=2M" */
PINYARD_API pinyard_status pinyard_pool_from_hints(const char* hints, pinyard_pool** pool);
/* Hands out pieces of a range that outlives the pool and its blocks. */
PINYARD_API pinyard_status pinyard_pool_over(pinyard_buffer range, pinyard_heap heap,
                                             pinyard_pool** pool);
PINYARD_API pinyard_status pinyard_pool_attach(const void* descriptor, size_t descriptor_size,
                                               pinyard_pool** pool);
PINYARD_API pinyard_status pinyard_pool_open(const char* path, pinyard_pool** pool);
/* This user's pool of that name. PINYARD_GONE: nobody has it. */
PINYARD_API pinyard_status pinyard_pool_find(const char* name, pinyard_pool** pool);
/* With a name or a path. Processes may race, and all end in one pool. */
PINYARD_API pinyard_status pinyard_pool_join_or_create(const pinyard_pool_options* options,
                                                       pinyard_pool** pool);
PINYARD_API void pinyard_pool_destroy(pinyard_pool* pool);

/* Random, and the same in every member. */
PINYARD_API pinyard_status pinyard_pool_id(const pinyard_pool* pool, uint64_t id[2]);
/* For pinyard_pool_attach(). The bytes live as long as the handle; none unless it is shared. */
PINYARD_API const void* pinyard_pool_descriptor(const pinyard_pool* pool, size_t* size);
/* The range that holds every block. Register it once, and every block is a hit. */
PINYARD_API pinyard_buffer pinyard_pool_extent(const pinyard_pool* pool);

/* The alignment is a power of two; 0 means 64. */
PINYARD_API pinyard_status pinyard_pool_allocate(pinyard_pool* pool, size_t size, size_t alignment,
                                                 pinyard_block** block);
/* Sleeps until there is room: PINYARD_TIMED_OUT. PINYARD_EXHAUSTED: an empty pool is too small. */
PINYARD_API pinyard_status pinyard_pool_allocate_within(pinyard_pool* pool, size_t size,
                                                        size_t alignment, uint64_t wait,
                                                        pinyard_block** block);
/* Safe in a signal handler. Those waits, or else the next, answer PINYARD_INTERRUPTED. */
PINYARD_API void pinyard_pool_interrupt(pinyard_pool* pool);
PINYARD_API pinyard_status pinyard_pool_take(pinyard_pool* pool, pinyard_ticket ticket,
                                             pinyard_block** block);
/* Undoes pinyard_block_release(). */
PINYARD_API pinyard_status pinyard_pool_adopt(pinyard_pool* pool, void* address,
                                              pinyard_block** block);

#define PINYARD_RECLAIM_TICKETS 1u /* also void the tickets that dead members gave */

/* Free what dead members held; give free pages back to the system. `bytes` may be NULL. */
PINYARD_API pinyard_status pinyard_pool_reclaim(pinyard_pool* pool, uint64_t flags, size_t* bytes);
PINYARD_API pinyard_status pinyard_pool_trim(pinyard_pool* pool, size_t* bytes);
PINYARD_API pinyard_status pinyard_pool_check(const pinyard_pool* pool);
PINYARD_API pinyard_status pinyard_pool_get_stats(const pinyard_pool* pool,
                                                  pinyard_pool_stats* stats);

PINYARD_API pinyard_buffer pinyard_block_buffer(const pinyard_block* block);
/* Another reference to the same bytes, which are freed with the last one, in whichever member. */
PINYARD_API pinyard_status pinyard_block_clone(const pinyard_block* block, pinyard_block** clone);
/* May move the memory. Unchanged on failure. PINYARD_BUSY: it has clones. */
PINYARD_API pinyard_status pinyard_block_resize(pinyard_block* block, size_t size);
PINYARD_API void pinyard_block_free(pinyard_block* block);

/* A call that takes `pinyard_block**` here ends the handle on success, and sets it to NULL. On
 * failure the caller keeps it. */
PINYARD_API pinyard_status pinyard_block_give(pinyard_block** block, pinyard_ticket* ticket);
/* Keeps the memory, for free(pointer) interfaces. */
PINYARD_API pinyard_buffer pinyard_block_release(pinyard_block** block);

/* A header beside an aligned payload, in one block. Either size may be 0. */
typedef struct pinyard_message_options {
  size_t struct_size;
  size_t header_size; /* up to 1 MiB */
  size_t payload_size;
  size_t alignment; /* of the payload; 0: a page */
  uint64_t wait;    /* for room in the pool */
} pinyard_message_options;

PINYARD_API pinyard_status pinyard_pool_allocate_message(pinyard_pool* pool,
                                                         const pinyard_message_options* options,
                                                         pinyard_block** block);
/* PINYARD_INVALID: neither such a block nor an empty one. Either place may be NULL. */
PINYARD_API pinyard_status pinyard_block_message_parts(const pinyard_block* block,
                                                       pinyard_buffer* header,
                                                       pinyard_buffer* payload);

#define PINYARD_SENDER_DROP_OLDEST 1u /* when the channel is full, rather than wait */

typedef struct pinyard_sender_options {
  size_t struct_size;
  uint64_t flags;
  size_t depth; /* the channel is full for this sender at so many blocks; 0: its limit */
} pinyard_sender_options;

#define PINYARD_RECEIVER_SHARED 1u    /* each block goes to one of the shared receivers */
#define PINYARD_RECEIVER_KEEP_OPEN 2u /* never PINYARD_GONE */

typedef struct pinyard_receiver_options {
  size_t struct_size;
  uint64_t flags;
  size_t senders; /* no PINYARD_GONE before so many senders have opened the channel; 0: one */
} pinyard_receiver_options;

/* A channel has any number of senders, and one receiver at a time or any number of shared ones. */
PINYARD_API pinyard_status pinyard_pool_sender(pinyard_pool* pool, const char* channel,
                                               pinyard_sender** sender);
PINYARD_API pinyard_status pinyard_pool_sender_with(pinyard_pool* pool, const char* channel,
                                                    const pinyard_sender_options* options,
                                                    pinyard_sender** sender);
/* PINYARD_TIMED_OUT: the channel is full. */
PINYARD_API pinyard_status pinyard_sender_send(pinyard_sender* sender, pinyard_block** block,
                                               uint64_t wait);
/* It arrives as a block of size 0, to be freed like any other. */
PINYARD_API pinyard_status pinyard_sender_send_empty(pinyard_sender* sender, uint64_t wait);
PINYARD_API int pinyard_sender_has_receiver(const pinyard_sender* sender);
/* The messages that wait, and those that senders have ever dropped. */
PINYARD_API size_t pinyard_sender_backlog(const pinyard_sender* sender);
PINYARD_API uint64_t pinyard_sender_dropped(const pinyard_sender* sender);
/* Safe in a signal handler and from any thread. Calls that wait now, or else the next one that
 * would, answer PINYARD_INTERRUPTED. */
PINYARD_API void pinyard_sender_interrupt(pinyard_sender* sender);
PINYARD_API void pinyard_sender_destroy(pinyard_sender* sender);

PINYARD_API pinyard_status pinyard_pool_receiver(pinyard_pool* pool, const char* channel,
                                                 pinyard_receiver** receiver);
PINYARD_API pinyard_status pinyard_pool_receiver_with(pinyard_pool* pool, const char* channel,
                                                      const pinyard_receiver_options* options,
                                                      pinyard_receiver** receiver);
/* PINYARD_GONE: drained, and every sender there has been has closed or died. */
PINYARD_API pinyard_status pinyard_receiver_receive(pinyard_receiver* receiver, uint64_t wait,
                                                    pinyard_block** block);
/* For poll(). The receiver owns it: do not read or close it. */
PINYARD_API pinyard_status pinyard_receiver_file_descriptor(pinyard_receiver* receiver,
                                                            int* descriptor);
/* As for a sender. Any thread may call these three. */
PINYARD_API size_t pinyard_receiver_backlog(const pinyard_receiver* receiver);
PINYARD_API uint64_t pinyard_receiver_dropped(const pinyard_receiver* receiver);
PINYARD_API void pinyard_receiver_interrupt(pinyard_receiver* receiver);
PINYARD_API void pinyard_receiver_destroy(pinyard_receiver* receiver);

/* ---- Share. Access catches mistakes; a connected peer is trusted, not confined. */

typedef struct pinyard_endpoint pinyard_endpoint;
typedef struct pinyard_export pinyard_export;
typedef struct pinyard_peer pinyard_peer;
typedef struct pinyard_view pinyard_view;

#define PINYARD_MAX_ADDRESS_SIZE 1024
#define PINYARD_MAX_HANDLE_SIZE 512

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
PINYARD_API void pinyard_endpoint_destroy(pinyard_endpoint* endpoint);

/* For any peer of the endpoint. The bytes live as long as the loan's handle. */
PINYARD_API const void* pinyard_export_handle(const pinyard_export* loan, size_t* size);
/* Ends the loan and waits. Success: no live peer writes or views it. Destroy it afterwards. */
PINYARD_API pinyard_status pinyard_export_revoke(pinyard_export* loan, uint64_t wait);
/* Ends the loan without waiting. */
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

/* ---- The process */

/* Such as "1.2.0". */
PINYARD_API const char* pinyard_version(void);

/* "xpmem.log_align=23"; beats the environment and the file. */
PINYARD_API pinyard_status pinyard_configure(const char* settings);
/* JSON: components, versions, priorities, settings, and why one is off. Pass it to free(). */
PINYARD_API pinyard_status pinyard_describe(char** json);

typedef enum pinyard_log_level PINYARD_ENUM_BASE {
  PINYARD_LOG_ERROR = 1,
  PINYARD_LOG_WARNING = 2,
  PINYARD_LOG_INFO = 3,
  PINYARD_LOG_DEBUG = 4
} pinyard_log_level;

/* It may be called on any thread, and must not call pinyard. NULL restores standard error. */
typedef void (*pinyard_log_callback)(pinyard_log_level level, const char* message, void* context);
PINYARD_API void pinyard_set_log_callback(pinyard_log_callback callback, void* context);

typedef enum pinyard_checkpoint_step PINYARD_ENUM_BASE {
  PINYARD_CHECKPOINT_PREPARE = 0, /* drop what is idle, and stop the library's threads */
  PINYARD_CHECKPOINT_RESUME = 1,  /* carry on as the same process */
  PINYARD_CHECKPOINT_RESTART = 2  /* carry on under a new identity; old handles are stale */
} pinyard_checkpoint_step;

PINYARD_API pinyard_status pinyard_checkpoint(pinyard_checkpoint_step step);

#ifdef __cplusplus
}
#endif

#endif
