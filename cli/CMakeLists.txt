chainring_find(CLI11 libcli11-dev)
chainring_find(nlohmann_json nlohmann-json3-dev)
# Only the headers, so that the program needs no library for it at run time.
find_path(CHAINRING_TOML_INCLUDE_DIR toml++/toml.h)
if(NOT CHAINRING_TOML_INCLUDE_DIR)
  message(FATAL_ERROR "toml++ was not found. On Debian, install libtomlplusplus-dev.")
endif()

# What the baselines in bench/ share with the program.
chainring_library(workloads
  FOLDERS bench
  SOURCES output/json.cc
  PRIVATE absl::random_distributions fmt::fmt nlohmann_json::nlohmann_json)
target_include_directories(chainring_workloads PUBLIC ${PROJECT_SOURCE_DIR}/worker/include)

# The reader of text as people write it, which `import` and the Python package add to the SDK.
chainring_library(transfer
  FOLDERS transfer
  PUBLIC chainring_worker chainring_learn_data)

add_subdirectory(monitor)

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     *.cc flags/*.cc commands/*.cc cluster/*.cc args/*.cc output/*.cc)
list(REMOVE_ITEM sources output/json.cc)
add_executable(chainring ${sources})
target_link_libraries(chainring PRIVATE
  chainring_learn chainring_membership chainring_server chainring_worker chainring_transport
  chainring_monitor chainring_transfer chainring_workloads CLI11::CLI11 nlohmann_json::nlohmann_json)
target_include_directories(chainring SYSTEM PRIVATE ${CHAINRING_TOML_INCLUDE_DIR})
chainring_precompile(chainring)
set_target_properties(chainring PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set_source_files_properties(flags/flags.cc PROPERTIES
  COMPILE_DEFINITIONS CHAINRING_VERSION="${PROJECT_VERSION}")
# These run once, for microseconds, and the optimiser would double the time to build them.
set_source_files_properties(
  output/json.cc args/parser.cc args/settings_file.cc PROPERTIES
  COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
