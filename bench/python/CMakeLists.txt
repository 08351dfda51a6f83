if(NOT TARGET pinyard_python)
  return()
endif()

get_directory_property(python DIRECTORY "${PROJECT_SOURCE_DIR}/python" DEFINITION Python_EXECUTABLE)
file(GENERATE OUTPUT "${PROJECT_BINARY_DIR}/bin/bench_python" CONTENT "#!/bin/sh
export PYTHONPATH='${PROJECT_BINARY_DIR}/python'
exec '${python}' -B '${CMAKE_CURRENT_SOURCE_DIR}/contender.py' \"$@\"
" FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
# JOB_PYTHON names another interpreter with pinyard, such as one that has Gymnasium.
file(GENERATE OUTPUT "${PROJECT_BINARY_DIR}/bin/bench_python_jobs" CONTENT "#!/bin/sh
[ -n \"$JOB_PYTHON\" ] || export PYTHONPATH='${PROJECT_BINARY_DIR}/python' JOB_PYTHON='${python}'
exec \"$JOB_PYTHON\" -B '${CMAKE_CURRENT_SOURCE_DIR}/run_job.py' \"$@\"
" FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
add_dependencies(benchmarks pinyard_python)
