/* Doubles of a watcher, two backings and a device, which let a test see what they were asked. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <pinyard/unstable/plugin.h>

void (*report_lost)(const void*, size_t);
int backing_opens;
int backing_closes;

static void start(void (*lost)(const void*, size_t)) { report_lost = lost; }

static pinyard_status open_backing(pinyard_plugin_error* error) {
  (void)error;
  ++backing_opens;
  return PINYARD_OK;
}

static void close_backing(void) { ++backing_closes; }

static int serves_shared(const pinyard_pool_options* options) {
  return (options->flags & PINYARD_POOL_SHARED) != 0;
}

static pinyard_status make_file(const pinyard_pool_options* options, size_t size, int* file,
                                pinyard_plugin_error* error) {
  if (options->size > 8 << 20) {
    error->native = 77;
    snprintf(error->message, sizeof error->message, "it holds 8 MiB");
    return PINYARD_EXHAUSTED;
  }
  *file = memfd_create("from-the-double", MFD_CLOEXEC);
  if (options->size == 12345) return PINYARD_OK; /* and leaves it empty */
  return ftruncate(*file, (off_t)size) == 0 ? PINYARD_OK : PINYARD_SYSTEM;
}

static pinyard_status never_here(pinyard_plugin_error* error) {
  snprintf(error->message, sizeof error->message, "no \"card\"\n\xff");
  return PINYARD_UNSUPPORTED;
}

/* The device has one allocation, in host memory, and keeps its bytes inverted. */
static pinyard_buffer allocation;
static int device_is_open;

static pinyard_status open_device(pinyard_plugin_error* error) {
  (void)error;
  device_is_open = 1;
  return PINYARD_OK;
}

static int serves_cuda(pinyard_memory memory) { return memory == PINYARD_MEMORY_CUDA; }

static int find(const void* address, size_t size, pinyard_buffer* found, uint64_t* id) {
  const uintptr_t offset = (uintptr_t)address - (uintptr_t)allocation.address;
  if (!device_is_open) abort();
  *found = allocation;
  *id = 1;
  return offset < allocation.size && size <= allocation.size - offset;
}

static pinyard_status allocate(pinyard_memory memory, int device, size_t size, void** address,
                               pinyard_plugin_error* error) {
  (void)error;
  if (allocation.size != 0 || posix_memalign(address, 4096, size) != 0) return PINYARD_EXHAUSTED;
  allocation = (pinyard_buffer){*address, size, memory, device, 0};
  return PINYARD_OK;
}

static void free_allocation(pinyard_buffer freed) {
  free(freed.address);
  allocation.size = 0;
}

static pinyard_status copy(pinyard_buffer to, pinyard_buffer from, pinyard_plugin_error* error) {
  const unsigned char flip = to.memory == from.memory ? 0 : 0xff;
  (void)error;
  for (size_t i = 0; i < from.size; ++i) {
    ((unsigned char*)to.address)[i] = ((unsigned char*)from.address)[i] ^ flip;
  }
  return PINYARD_OK;
}

static const pinyard_watcher_calls watcher = {start};
static const pinyard_backing_calls backing = {serves_shared, make_file};
static const pinyard_device_calls device = {serves_cuda, find, allocate, free_allocation, copy};

static const pinyard_component components[] = {
    {.name = "double", .version = "2.1", .priority = 1, .watcher = &watcher},
    {.name = "double",
     .version = "2.1",
     .priority = 100,
     .open = open_backing,
     .close = close_backing,
     .backing = &backing},
    {.name = "absent", .version = "0", .query = never_here, .backing = &backing},
    {.name = "double", .version = "2.1", .priority = 100, .open = open_device, .device = &device},
};

PINYARD_PLUGIN(components);
