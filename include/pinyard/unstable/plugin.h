/* What a plug-in gives pinyard. Unstable: a release may change it, and then refuses plug-ins that
 * were built for another version.
 *
 * A plug-in is a shared library that uses PINYARD_PLUGIN() once. It need not link pinyard, must not
 * call pinyard while it is being loaded, and is never unloaded. Its functions may be called on any
 * thread, several at once. One that fails fills in `error`.
 */
#ifndef PINYARD_UNSTABLE_PLUGIN_H
#define PINYARD_UNSTABLE_PLUGIN_H

#include <sys/types.h>

#include <pinyard/pinyard.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PINYARD_PLUGIN_INTERFACE 1

typedef struct pinyard_plugin_error {
  int native;        /* errno or a driver's code */
  char message[508]; /* the cause, and the cure where there is one */
} pinyard_plugin_error;

/* Learns of lost pages in a way of its own, which adds to what the built-in watchers report. */
typedef struct pinyard_watcher_calls {
  /* After open(). Until close(), call `lost`, from any context, for each range that has lost its
   * pages. */
  void (*start)(void (*lost)(const void* address, size_t size));
} pinyard_watcher_calls;

/* Where a pool's bytes come from. pinyard maps, binds and reserves them. */
typedef struct pinyard_backing_calls {
  /* Of the backings that serve the options, the one of the highest priority is used. */
  int (*serves)(const pinyard_pool_options* options);
  /* A file of `size` zeroes, which pinyard closes; or -1 for private memory. */
  pinyard_status (*make_file)(const pinyard_pool_options* options, size_t size, int* file,
                              pinyard_plugin_error* error);
} pinyard_backing_calls;

/* Copies host memory to and from another process. pinyard checks handles, bounds and access, and
 * tries a real read before it relies on a link. Both processes must load the plug-in. */
typedef struct pinyard_mechanism_calls {
  pinyard_status (*connect)(pid_t owner, void** link, pinyard_plugin_error* error);
  void (*disconnect)(void* link);
  /* `address` is in the owner. Success means that every byte was copied. */
  pinyard_status (*read)(void* link, uintptr_t address, void* to, size_t size,
                         pinyard_plugin_error* error);
  pinyard_status (*write)(void* link, uintptr_t address, const void* from, size_t size,
                          pinyard_plugin_error* error);
} pinyard_mechanism_calls;

/* The driver for a kind of device memory, in place of any of lower priority. */
typedef struct pinyard_device_calls {
  int (*serves)(pinyard_memory memory);
  /* Whether the range lies in one of its allocations. If so, gives that allocation and an id that
   * is never 0, and is new when the address is used again. It is called on each cache hit. */
  int (*find)(const void* address, size_t size, pinyard_buffer* allocation, uint64_t* id);
  /* Aligned to 256 bytes at least. */
  pinyard_status (*allocate)(pinyard_memory memory, int device, size_t size, void** address,
                             pinyard_plugin_error* error);
  void (*free)(pinyard_buffer allocation);
  /* Each side is host memory or its own, and the sizes are equal. */
  pinyard_status (*copy)(pinyard_buffer to, pinyard_buffer from, pinyard_plugin_error* error);
} pinyard_device_calls;

typedef struct pinyard_component {
  const char* name; /* 1 to 31 of a-z, 0-9 and _; unique within its kind */
  const char* version;
  int priority;         /* 0 to 100 */
  int checkpoint_ready; /* otherwise a checkpoint is refused while it is open */

  /* Each may be NULL. query() says why the component cannot run here, and changes nothing. open()
   * comes before any call but query() and serves(), and again in a forked child. close() comes
   * after the last use, though a watcher or a device may stay open for the life of the process. */
  pinyard_status (*query)(pinyard_plugin_error* error);
  pinyard_status (*open)(pinyard_plugin_error* error);
  void (*close)(void);

  /* Exactly one of these, with all its functions. Heaps are part of the pool's format, and so are
   * all built in. */
  const pinyard_watcher_calls* watcher;
  const pinyard_backing_calls* backing;
  const pinyard_mechanism_calls* mechanism;
  const pinyard_device_calls* device;
} pinyard_component;

typedef struct pinyard_plugin {
  uint32_t interface_version; /* comes first in every version */
  uint32_t component_count;   /* 1 to 16 */
  const pinyard_component* components;
} pinyard_plugin;

__attribute__((visibility("default"))) extern const pinyard_plugin pinyard_plugin_entry;

/* At file scope, given an array of pinyard_component. */
#define PINYARD_PLUGIN(array)                                            \
  const pinyard_plugin pinyard_plugin_entry = {PINYARD_PLUGIN_INTERFACE, \
                                               sizeof(array) / sizeof((array)[0]), (array)}

#ifdef __cplusplus
}
#endif

#endif
