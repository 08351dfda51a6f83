/* Allocate: pools and blocks. */
#ifndef PINYARD_C_POOL_H
#define PINYARD_C_POOL_H

#include <pinyard/c/base.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pinyard_pool pinyard_pool;
typedef struct pinyard_block pinyard_block;

typedef enum pinyard_heap PINYARD_ENUM_BASE {
  PINYARD_HEAP_AUTOMATIC = 0,
  PINYARD_HEAP_SLAB = 1,
  PINYARD_HEAP_RANGE = 2,
  PINYARD_HEAP_BUMP = 3
} pinyard_heap;

#define PINYARD_POOL_SHARED 1u    /* other processes may attach */
#define PINYARD_POOL_ON_NODE 2u   /* bind it to the NUMA node `node` */
#define PINYARD_POOL_ELASTIC 4u   /* pages that stay free for about a second go back */
#define PINYARD_POOL_ANY_OWNER 8u /* also join the file of another user */
#define PINYARD_POOL_LINGER 16u   /* use `linger` in place of 30 s */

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
  uint64_t linger;  /* how long the last member of a named pool waits for a first receiver */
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
/* PINYARD_DENIED: the file is another user's. `flags` is 0 or PINYARD_POOL_ANY_OWNER. */
PINYARD_API pinyard_status pinyard_pool_open(const char* path, pinyard_pool** pool);
PINYARD_API pinyard_status pinyard_pool_open_with(const char* path, uint64_t flags,
                                                  pinyard_pool** pool);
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
/* Lingers now, as this member would at its end. For a process that is about to call _exit(). */
PINYARD_API void pinyard_pool_linger(pinyard_pool* pool);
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
/* PINYARD_TIMED_OUT: a stopped member has kept the pool's lock for this long. */
PINYARD_API pinyard_status pinyard_block_clone_within(const pinyard_block* block, uint64_t wait,
                                                      pinyard_block** clone);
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

#ifdef __cplusplus
}
#endif

#endif
