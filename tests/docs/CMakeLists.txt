if(PINYARD_SANITIZE)
  return()
endif()

add_test(NAME docs_samples_compile
  COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/compile-samples" "${CMAKE_C_COMPILER}" "${CMAKE_CXX_COMPILER}"
          "${PINYARD_CUDA_INCLUDE_DIR}" $<BOOL:${PINYARD_WERROR}>)
add_test(NAME docs_links_resolve COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/check-links")
set_tests_properties(docs_samples_compile docs_links_resolve PROPERTIES
  LABELS docs TIMEOUT 300 WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
