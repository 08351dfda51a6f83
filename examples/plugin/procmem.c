/* A plug-in with one mechanism: it reaches a peer's memory through /proc/PID/mem. That works where
 * a seccomp filter denies process_vm_readv, and needs the same right to trace the peer. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <pinyard/unstable/plugin.h>

static pinyard_status failure(pinyard_status status, const char* what,
                              pinyard_plugin_error* error) {
  error->native = errno;
  snprintf(error->message, sizeof error->message, "%s: %s", what, strerror(errno));
  return status;
}

static pinyard_status query(pinyard_plugin_error* error) {
  if (access("/proc/self/mem", F_OK) == 0) return PINYARD_OK;
  return failure(PINYARD_UNSUPPORTED, "/proc must be mounted", error);
}

/* The link is the descriptor. It stays with that process, even if the pid is used again. */
static pinyard_status open_link(pid_t owner, void** link, pinyard_plugin_error* error) {
  char path[32];
  snprintf(path, sizeof path, "/proc/%d/mem", (int)owner);
  const int file = open(path, O_RDWR | O_CLOEXEC);
  if (file < 0) return failure(PINYARD_DENIED, path, error);
  *link = (void*)(intptr_t)file;
  return PINYARD_OK;
}

static void close_link(void* link) { close((int)(intptr_t)link); }

static pinyard_status transfer(void* link, uintptr_t address, char* bytes, size_t size, int writing,
                               pinyard_plugin_error* error) {
  const int file = (int)(intptr_t)link;
  for (size_t done = 0; done < size;) {
    const off_t at = (off_t)(address + done);
    const ssize_t moved = writing ? pwrite(file, bytes + done, size - done, at)
                                  : pread(file, bytes + done, size - done, at);
    if (moved == 0) return PINYARD_GONE;
    if (moved < 0) return failure(PINYARD_INVALID, "the buffer has a hole", error);
    done += (size_t)moved;
  }
  return PINYARD_OK;
}

static pinyard_status read_peer(void* link, uintptr_t address, void* to, size_t size,
                                pinyard_plugin_error* error) {
  return transfer(link, address, to, size, 0, error);
}

static pinyard_status write_peer(void* link, uintptr_t address, const void* from, size_t size,
                                 pinyard_plugin_error* error) {
  return transfer(link, address, (char*)from, size, 1, error);
}

static const pinyard_mechanism_calls calls = {open_link, close_link, read_peer, write_peer};

static const pinyard_component components[] = {
    {.name = "procmem", .version = "1.0", .priority = 30, .query = query, .mechanism = &calls},
};

PINYARD_PLUGIN(components);
