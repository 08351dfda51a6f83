pinyard_room(share address.cpp berths.cpp bulk_copy.cpp connection.cpp door.cpp endpoint_state.cpp
  event_loop.cpp export_state.cpp export_table.cpp handle.cpp lease_table.cpp ledger.cpp packet.cpp
  peer_state.cpp roster.cpp route.cpp sealed.cpp session.cpp sessions.cpp share.cpp transfer.cpp)
