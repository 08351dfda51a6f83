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

#ifdef __cplusplus
}
#endif

#endif
