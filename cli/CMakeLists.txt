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
add_subdirectory(pslite)

# The commands that handle each row, or that time something.
set(row_commands commands/audited_model.cc commands/models.cc commands/rows.cc)
file(GLOB bench_commands CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} commands/bench*.cc)
set(sources main.cc ${bench_commands})
chainring_unity(sources cli_rows ${row_commands} args/values.cc output/screen.cc output/terminal.cc)
add_executable(chainring ${sources})
chainring_precompile(chainring)
set_target_properties(chainring PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The rest only parses flags, starts processes and prints reports. It is not optimised, which would
# double the time to build it.
file(GLOB arguments CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} args/*.cc)
file(GLOB commands CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} commands/*.cc)
list(REMOVE_ITEM arguments args/values.cc)
list(REMOVE_ITEM commands ${row_commands} ${bench_commands})
set(sources)
chainring_unity(sources cli_arguments ${arguments})
chainring_unity(sources cli_commands flags/*.cc ${commands} cluster/*.cc)
add_library(chainring_cli_setup STATIC ${sources})
target_compile_options(chainring_cli_setup PRIVATE -O0)
target_compile_definitions(chainring_cli_setup PRIVATE CHAINRING_VERSION="${PROJECT_VERSION}")
target_include_directories(chainring_cli_setup SYSTEM PRIVATE ${CHAINRING_TOML_INCLUDE_DIR})
set_source_files_properties(output/json.cc PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)

set(libraries
  chainring_server chainring_rows chainring_replication chainring_storage chainring_transport
  chainring_learn chainring_learn_data chainring_membership chainring_transfer chainring_worker
  chainring_monitor chainring_core chainring_workloads)
target_link_libraries(chainring_cli_setup PRIVATE ${libraries} CLI11::CLI11)
# The linker keeps the first copy of each inline function, such as shared_ptr's destructor, for the
# whole program. So unoptimised code must come last, or it would slow the servers and the SDK.
target_link_libraries(chainring PRIVATE ${libraries} chainring_cli_setup)
