chainring_test(monitor SOURCES monitor_test.cc LIBRARIES chainring_monitor LABELS threaded)

set(path ${PROJECT_SOURCE_DIR}/chaos:${PROJECT_SOURCE_DIR}/tests/cli:${PROJECT_BINARY_DIR}/python)
function(monitor_suite name interpreter)
  add_test(NAME monitor_${name} COMMAND ${interpreter} -B -m unittest -v test_${name}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(monitor_${name} PROPERTIES TIMEOUT 900
    ENVIRONMENT "CHAINRING_BINARY=$<TARGET_FILE:chainring>;PYTHONPATH=${path}")
endfunction()

foreach(name logs metrics top)
  monitor_suite(${name} python3)
endforeach()
if(CHAINRING_PYTHON)
  monitor_suite(workers ${CHAINRING_PYTHON})
endif()
