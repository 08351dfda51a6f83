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
 * - PINYARD_API and PINYARD_ENUM_BASE serve these headers alone.
 */
#ifndef PINYARD_PINYARD_H
#define PINYARD_PINYARD_H

#include <pinyard/c/base.h>
#include <pinyard/c/cache.h>
#include <pinyard/c/channel.h>
#include <pinyard/c/pool.h>
#include <pinyard/c/process.h>
#include <pinyard/c/share.h>

#endif
