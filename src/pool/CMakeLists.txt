pinyard_room(pool allocate.cpp audit.cpp block.cpp books.cpp census.cpp channel.cpp core.cpp
  create.cpp descriptor.cpp doors.cpp format.cpp heaps.cpp inspect.cpp layout.cpp membership.cpp
  notifier.cpp pins.cpp pool.cpp pool_lock.cpp receiver.cpp registry.cpp ring.cpp seats.cpp
  sender.cpp shared_region.cpp spans.cpp stock.cpp sweep.cpp thread_cache.cpp trim.cpp)
