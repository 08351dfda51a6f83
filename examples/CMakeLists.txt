add_custom_target(examples)

foreach(folder IN ITEMS halo plugin share stream)
  add_subdirectory(${folder})
endforeach()
