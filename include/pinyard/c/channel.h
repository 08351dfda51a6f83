/* Channels: queues of blocks inside a pool. */
#ifndef PINYARD_C_CHANNEL_H
#define PINYARD_C_CHANNEL_H

#include <pinyard/c/pool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pinyard_sender pinyard_sender;
typedef struct pinyard_receiver pinyard_receiver;

#define PINYARD_SENDER_DROP_OLDEST 1u /* when the channel is full, rather than wait */

typedef struct pinyard_sender_options {
  size_t struct_size;
  uint64_t flags;
  size_t depth; /* the channel is full for this sender at so many messages; 0: 1,024 */
} pinyard_sender_options;

#define PINYARD_RECEIVER_SHARED 1u    /* each block goes to one of the shared receivers */
#define PINYARD_RECEIVER_KEEP_OPEN 2u /* never PINYARD_GONE */

typedef struct pinyard_receiver_options {
  size_t struct_size;
  uint64_t flags;
  size_t senders; /* PINYARD_GONE once so many have come, and all have closed or died; 0: never */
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
/* One message of up to 65,536 blocks, which arrive together or not at all. On success each handle
 * is ended and set to NULL; on failure the caller keeps them all. */
PINYARD_API pinyard_status pinyard_sender_send_parts(pinyard_sender* sender, pinyard_block** parts,
                                                     size_t count, uint64_t wait);
/* It arrives as a block of size 0, to be freed like any other. */
PINYARD_API pinyard_status pinyard_sender_send_empty(pinyard_sender* sender, uint64_t wait);
/* Waits until nothing that this sender has sent still waits in the channel. */
PINYARD_API pinyard_status pinyard_sender_flush(pinyard_sender* sender, uint64_t wait);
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
/* A new channel, which ends with its last receiver: what waits in it is freed, and its senders get
 * PINYARD_GONE. `options` may be NULL. */
PINYARD_API pinyard_status pinyard_pool_inbox(pinyard_pool* pool,
                                              const pinyard_receiver_options* options,
                                              pinyard_receiver** receiver);
/* The channel's name, which lives as long as the receiver. */
PINYARD_API const char* pinyard_receiver_name(const pinyard_receiver* receiver);
/* PINYARD_GONE: drained, and ended as the option `senders` asks. */
PINYARD_API pinyard_status pinyard_receiver_receive(pinyard_receiver* receiver, uint64_t wait,
                                                    pinyard_block** block);
/* The oldest message, whole, as an array of `*count` blocks. PINYARD_INVALID from
 * pinyard_receiver_receive() means that the message needs this call. */
PINYARD_API pinyard_status pinyard_receiver_receive_parts(pinyard_receiver* receiver, uint64_t wait,
                                                          pinyard_block*** parts, size_t* count);
/* Frees that array, and each block in it that the caller has not replaced by NULL. */
PINYARD_API void pinyard_parts_free(pinyard_block** parts, size_t count);
/* For poll(). The receiver owns it: do not read or close it. */
PINYARD_API pinyard_status pinyard_receiver_file_descriptor(pinyard_receiver* receiver,
                                                            int* descriptor);
/* As for a sender. Any thread may call these three. */
PINYARD_API size_t pinyard_receiver_backlog(const pinyard_receiver* receiver);
PINYARD_API uint64_t pinyard_receiver_dropped(const pinyard_receiver* receiver);
PINYARD_API void pinyard_receiver_interrupt(pinyard_receiver* receiver);
PINYARD_API void pinyard_receiver_destroy(pinyard_receiver* receiver);

/* Frees what waits in a channel, and its name. PINYARD_BUSY: it has a live end. */
PINYARD_API pinyard_status pinyard_pool_remove_channel(pinyard_pool* pool, const char* channel,
                                                       size_t* bytes);

#ifdef __cplusplus
}
#endif

#endif
