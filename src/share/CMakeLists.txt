pinyard_room(share
  protocol/address.cpp protocol/export_table.cpp protocol/handle.cpp protocol/packet.cpp
  owner/endpoint_state.cpp owner/export_registry.cpp owner/export_state.cpp
  owner/mechanism_list.cpp owner/session.cpp owner/sessions.cpp owner/socket_file.cpp
  peer/connection.cpp peer/mapping_cache.cpp peer/peer_state.cpp peer/ranges.cpp
  peer/route.cpp peer/transfer.cpp
  share.cpp)
