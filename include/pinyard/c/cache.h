/* Register: the cache and its registrars. */
#ifndef PINYARD_C_CACHE_H
#define PINYARD_C_CACHE_H

#include <pinyard/c/base.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pinyard_cache pinyard_cache;
typedef struct pinyard_registration pinyard_registration;

typedef enum pinyard_watch PINYARD_ENUM_BASE {
  PINYARD_WATCH_AUTOMATIC = 0, /* the fastest safe way; what cannot be watched is not cached */
  PINYARD_WATCH_STRICT = 1,    /* no code is patched; each hit asks the kernel */
  PINYARD_WATCH_MANUAL = 2,    /* the caller reports lost pages */
  PINYARD_WATCH_HOOKS = 3      /* as automatic; the caller vouches that memory calls use libc */
} pinyard_watch;

typedef enum pinyard_keep PINYARD_ENUM_BASE {
  PINYARD_KEEP_CACHED = 0,     /* stays after release, until evicted or its pages go */
  PINYARD_KEEP_PERSISTENT = 1, /* as cached, but never evicted */
  PINYARD_KEEP_WHILE_HELD = 2, /* shared among holders; deregistered at the last release */
  PINYARD_KEEP_BYPASS = 3      /* of its own, until release: these pages; for a peer, bytes */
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
  uint32_t strong_ordering;  /* a flag; overrules relaxed_ordering */
  uint32_t tag;              /* the registrar's own bits; only equal tags match */
  uint32_t relaxed_ordering; /* a flag: the device may reorder writes; entries must agree in it */
} pinyard_acquire_options;

typedef struct pinyard_cache_stats {
  size_t struct_size;
  uint64_t hits, misses, unwatched, evictions, invalidations, entries, bytes;
} pinyard_cache_stats;

typedef struct pinyard_pin_request {
  size_t struct_size;
  pinyard_buffer range;
  pinyard_access access;
  uint32_t strong_ordering; /* 1 unless the caller asked for relaxed ordering */
  uint32_t tag;
} pinyard_pin_request;

#define PINYARD_MAX_KEY_SIZE 256
#define PINYARD_REGISTRAR_EXCLUSIVE 1u     /* registrations may not overlap */
#define PINYARD_REGISTRAR_NO_IDLE 2u       /* PINYARD_KEEP_CACHED acts as PINYARD_KEEP_WHILE_HELD */
#define PINYARD_REGISTRAR_NO_BACKGROUND 4u /* never call it from a thread of pinyard's */
#define PINYARD_REGISTRAR_LOCAL_ONLY 8u    /* no peer can use its keys, so more rights do no harm */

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
/* Promises that the buffer's pages stay in place, so that every cache keeps them, whatever their
 * kind. Destroying the vouch drops them from every cache; do that before they are unmapped.
 * PINYARD_BUSY if a pool or another vouch has one of them. */
typedef struct pinyard_vouch pinyard_vouch;
PINYARD_API pinyard_status pinyard_vouch_for(pinyard_buffer buffer, pinyard_vouch** vouch);
PINYARD_API void pinyard_vouch_destroy(pinyard_vouch* vouch);

/* What pin() wrote, until the release. */
PINYARD_API const void* pinyard_registration_key(const pinyard_registration* registration);
/* It may exceed the request. */
PINYARD_API pinyard_buffer pinyard_registration_range(const pinyard_registration* registration);
PINYARD_API pinyard_access pinyard_registration_access(const pinyard_registration* registration);
/* Whether its pages went while it was held. */
PINYARD_API int pinyard_registration_stale(const pinyard_registration* registration);
PINYARD_API void pinyard_registration_release(pinyard_registration* registration);

#ifdef __cplusplus
}
#endif

#endif
