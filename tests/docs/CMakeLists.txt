if(PINYARD_SANITIZE)
  return()
endif()

if(NOT DEFINED Python_EXECUTABLE AND EXISTS /usr/bin/python3)
  set(Python_EXECUTABLE /usr/bin/python3)  # the one that the package is built for
endif()
find_package(Python 3.10 COMPONENTS Interpreter)
if(NOT Python_FOUND)
  message(STATUS "pinyard: no Python 3.10, so the manual is not tested")
  return()
endif()

function(add_docs_test name script)
  add_test(NAME ${name} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/${script}" ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS docs TIMEOUT 400 SKIP_RETURN_CODE 77)
endfunction()

add_docs_test(docs_links_resolve links.py)
foreach(language IN ITEMS c cpp python sh ini cmake)
  add_docs_test(docs_samples_${language} samples.py ${language}
    "--cc=${CMAKE_C_COMPILER}" "--cxx=${CMAKE_CXX_COMPILER}" "--werror=$<BOOL:${PINYARD_WERROR}>"
    "--cmake=${CMAKE_COMMAND}" "--generator=${CMAKE_GENERATOR}" "--cuda=${PINYARD_CUDA_INCLUDE_DIR}"
    "--programs=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}" "--libraries=$<TARGET_FILE_DIR:pinyard>"
    "--python-path=$<$<TARGET_EXISTS:pinyard_python>:${PROJECT_BINARY_DIR}/python>")
endforeach()

# So that building this folder alone gives what the samples run.
add_custom_target(docs_programs ALL)
foreach(target IN ITEMS pinyard pinyard_command pinyard_python openmpi_plugins kvstore-server
                        kvstore-demo)
  if(TARGET ${target})
    add_dependencies(docs_programs ${target})
  endif()
endforeach()
