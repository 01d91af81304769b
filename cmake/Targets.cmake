# chainring_library(<name> [FOLDERS ...] [SOURCES ...] [PUBLIC ...] [PRIVATE ...]) defines
# chainring_<name> from all sources in the FOLDERS, and the SOURCES. With neither it takes all in the
# current folder.
function(chainring_library folder)
  cmake_parse_arguments(arg "" "" "FOLDERS;SOURCES;PUBLIC;PRIVATE" ${ARGN})
  if(NOT arg_SOURCES AND NOT arg_FOLDERS)
    set(arg_FOLDERS .)
  endif()
  foreach(each IN LISTS arg_FOLDERS)
    file(GLOB found CONFIGURE_DEPENDS ${each}/*.cc)
    list(APPEND arg_SOURCES ${found})
  endforeach()
  add_library(chainring_${folder} STATIC ${arg_SOURCES})
  target_include_directories(chainring_${folder} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(chainring_${folder} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  chainring_precompile(chainring_${folder})
endfunction()

# chainring_test(<name> SOURCES ... LIBRARIES ... [LABELS ...] [OPTIMIZED]) defines <name>_test,
# which CTest runs as one test. Label it `threaded` to have it run under ThreadSanitizer too.
# Test code is compiled unoptimised, which halves its build time, unless OPTIMIZED is given.
function(chainring_test name)
  cmake_parse_arguments(arg "OPTIMIZED" "" "SOURCES;LIBRARIES;LABELS" ${ARGN})
  add_executable(${name}_test ${arg_SOURCES})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name}_test PRIVATE ${arg_LIBRARIES} GTest::gmock_main)
  if(arg_OPTIMIZED)
    chainring_precompile(${name}_test)
  else()
    chainring_precompile(${name}_test UNOPTIMIZED)
  endif()
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES LABELS "${arg_LABELS}" TIMEOUT 900)
  if("threaded" IN_LIST arg_LABELS)
    add_dependencies(threaded_tests ${name}_test)
  endif()
endfunction()
