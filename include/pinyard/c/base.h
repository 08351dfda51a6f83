/* Errors and buffers. */
#ifndef PINYARD_C_BASE_H
#define PINYARD_C_BASE_H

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
#else
#define PINYARD_ENUM_BASE
#endif

#ifdef __cplusplus
extern "C" {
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

#define PINYARD_BUFFER_READ_ONLY 1u /* pinyard refuses to write through it */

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

#ifdef __cplusplus
}
#endif

#endif
