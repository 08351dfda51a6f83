pinyard_room(pool
  books/audit.cpp books/books.cpp books/census.cpp books/format.cpp books/layout.cpp
  member/descriptor.cpp member/doors.cpp member/membership.cpp member/pool_lock.cpp
  heap/allocate.cpp heap/pins.cpp heap/seats.cpp heap/spans.cpp heap/stock.cpp heap/sweep.cpp
  heap/thread_cache.cpp heap/trim.cpp
  channel/channel.cpp channel/notifier.cpp channel/receiver.cpp channel/ring.cpp
  channel/sender.cpp
  block.cpp core.cpp create.cpp heaps.cpp inspect.cpp pool.cpp registry.cpp shared_region.cpp)
