add_custom_target(examples)

foreach(folder IN ITEMS camera halo kvstore plugin share stream)
  add_subdirectory(${folder})
endforeach()
