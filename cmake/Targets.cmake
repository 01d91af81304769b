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
  # CTest gives a folder's labels only to the tests that run in that folder.
  get_directory_property(labels LABELS)
  list(APPEND labels ${arg_LABELS})
  set_tests_properties(${name} PROPERTIES LABELS "${labels}" TIMEOUT 900)
  if("threaded" IN_LIST arg_LABELS)
    add_dependencies(threaded_tests ${name}_test)
  endif()
endfunction()

# Makes the target build all that is defined in or below the folder.
function(chainring_depend_on_folder target folder)
  get_property(targets DIRECTORY ${folder} PROPERTY BUILDSYSTEM_TARGETS)
  if(targets)
    add_dependencies(${target} ${targets})
  endif()
  get_property(below DIRECTORY ${folder} PROPERTY SUBDIRECTORIES)
  foreach(each IN LISTS below)
    chainring_depend_on_folder(${target} ${each})
  endforeach()
endfunction()

# chainring_unity(<list> <name> <file>...) appends to the list one source that includes all the
# files, which are relative to the current folder and may be patterns. The files then share the work
# on their headers and templates, but two of them may not define the same name. CMake's UNITY_BUILD
# would write absolute paths, which keep checkouts from sharing ccache. tools/tidy.py reads these
# sources to find each file's flags.
function(chainring_unity list name)
  file(GLOB files CONFIGURE_DEPENDS ${ARGN})
  if(CHAINRING_FUZZ)
    # That build leaves out single files.
    set(${list} ${${list}} ${files} PARENT_SCOPE)
    return()
  endif()
  set(text "")
  foreach(file IN LISTS files)
    file(RELATIVE_PATH file ${PROJECT_SOURCE_DIR} ${file})
    string(APPEND text "#include \"${file}\"\n")
  endforeach()
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC takes an included source for a header, where a member of a file's own type is a mistake.
    string(PREPEND text "#pragma GCC diagnostic ignored \"-Wsubobject-linkage\"\n")
  endif()
  set(unity ${PROJECT_BINARY_DIR}/unity/${name}.cc)
  file(CONFIGURE OUTPUT ${unity} CONTENT "${text}")
  set(${list} ${${list}} ${unity} PARENT_SCOPE)
endfunction()
