pinyard_room(pool
  format/identity.cpp format/layout.cpp format/metadata.cpp format/pending.cpp
  format/references.cpp format/ring.cpp format/segments.cpp format/slabs.cpp format/spans.cpp
  member/borrower.cpp member/descriptor.cpp member/interrupts.cpp member/listener.cpp
  member/lock_keeper.cpp member/membership.cpp member/name.cpp member/pool_lock.cpp
  member/registry.cpp member/thread_slots.cpp
  recovery/audit.cpp recovery/census.cpp recovery/channels.cpp recovery/migration.cpp
  recovery/join.cpp recovery/late_reads.cpp recovery/reclaim.cpp recovery/sweep.cpp
  alloc/allocate.cpp alloc/clone.cpp alloc/collapser.cpp alloc/core.cpp alloc/free.cpp
  alloc/heaps.cpp alloc/pins.cpp alloc/pressure.cpp alloc/request.cpp alloc/slab_list.cpp
  alloc/dropping.cpp alloc/linger.cpp
  alloc/thread_cache.cpp alloc/trim.cpp alloc/elastic.cpp
  channel/channel.cpp channel/end_watch.cpp channel/message.cpp channel/notifier.cpp
  channel/pollers.cpp channel/receiver.cpp channel/sender.cpp
  block.cpp create.cpp inspect.cpp pool.cpp shared_region.cpp)
