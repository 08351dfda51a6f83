pinyard_room(settings file_text.cpp setting.cpp sources.cpp)
