// All of pinyard's C++ interface, except the registrars and <pinyard/pmr.hpp>.
//
// - Failure is a Result. Only Result::value() and <pinyard/pmr.hpp> throw.
// - Option and statistics structs, and enums, grow only at the end.
// - Cache, Pool, Endpoint and Peer may be used from any number of threads at once.
// - An owner is move-only, empty when default-constructed, tests as a bool and lets go in reset()
//   or its destructor. It keeps what it depends on alive, may end on any thread, never waits for
//   another process, and is inert in a forked child.
#pragma once

#include <pinyard/buffer.hpp>
#include <pinyard/cache.hpp>
#include <pinyard/pool.hpp>
#include <pinyard/process.hpp>
#include <pinyard/result.hpp>
#include <pinyard/share.hpp>
#include <pinyard/watch.hpp>
