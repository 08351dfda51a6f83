pinyard_room(component checkpoint.cpp chunked_copy.cpp component.cpp copy.cpp device.cpp
  plugins.cpp registry.cpp setting.cpp settings_sources.cpp settings_text.cpp
  plugin/adapters.cpp plugin/files.cpp)
