file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py)
list(TRANSFORM suites REPLACE "^test_(.*)\\.py$" "\\1")
if(CHAINRING_SANITIZE)
  # A program built without a sanitizer cannot load a library built with one, and nobody ships it.
  list(REMOVE_ITEM suites install package)
endif()

foreach(name ${suites})
  add_test(NAME cli_${name} COMMAND python3 -B -m unittest -v test_${name}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(cli_${name} PROPERTIES TIMEOUT 900
    ENVIRONMENT "CHAINRING_BINARY=$<TARGET_FILE:chainring>;PYTHONPATH=${PROJECT_SOURCE_DIR}/chaos")
endforeach()
if(NOT CHAINRING_SANITIZE)
  # Both install from the build folder, and write their manifests there.
  set_tests_properties(cli_install cli_package PROPERTIES RESOURCE_LOCK install)
endif()
