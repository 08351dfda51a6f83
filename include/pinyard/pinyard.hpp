// All of pinyard's C++ interface, except the registrars and <pinyard/pmr.hpp>.
//
// - Failure is a Result. Only Result::value() and <pinyard/pmr.hpp> throw.
// - Structs and enums grow only at the end. Nothing in a namespace `detail` is for users.
// - Cache, Pool, Sender, Endpoint and Peer may be used from any number of threads at once, though
//   not while they are moved or reset.
// - Text and Wire arguments are copied where they are kept.
// - A wait of zero or less does not wait, and std::chrono::nanoseconds::max() has no end.
// - An owner is move-only, empty when default-constructed, tests as a bool and lets go in reset()
//   or its destructor. It keeps what it depends on alive, may end on any thread, and is inert in
//   a forked child. Only two wait for another process as they end: an Export for a peer's write in
//   progress, and a Pool that lingers.
#pragma once

#include <pinyard/buffer.hpp>
#include <pinyard/cache.hpp>
#include <pinyard/message.hpp>
#include <pinyard/pool.hpp>
#include <pinyard/process.hpp>
#include <pinyard/result.hpp>
#include <pinyard/share.hpp>
#include <pinyard/watch.hpp>
