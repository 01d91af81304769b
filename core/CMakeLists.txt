set(generated_dir ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated_dir})
set(generated_sources)
foreach(name chain common data manager map)
  set(stem core/proto/${name})
  add_custom_command(
    OUTPUT ${generated_dir}/${stem}.pb.cc ${generated_dir}/${stem}.pb.h
    COMMAND protobuf::protoc --cpp_out=${generated_dir} -I${PROJECT_SOURCE_DIR} ${stem}.proto
    DEPENDS ${PROJECT_SOURCE_DIR}/${stem}.proto
    VERBATIM)
  list(APPEND generated_sources ${generated_dir}/${stem}.pb.cc)
endforeach()

chainring_find(nlohmann_json nlohmann-json3-dev)
chainring_find_pc(libhwy libhwy-dev)
chainring_find_pc(liblz4 liblz4-dev)

chainring_library(core
  FOLDERS wire filters map base
  SOURCES ${generated_sources}
  PUBLIC absl::status absl::statusor absl::flat_hash_map absl::flat_hash_set fmt::fmt
         protobuf::libprotobuf-lite Threads::Threads
  PRIVATE nlohmann_json::nlohmann_json spdlog::spdlog PkgConfig::liblz4 PkgConfig::libxxhash)
set_source_files_properties(base/log_json.cc PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
# Highway includes these files again for each instruction set. Only they get its flags.
set_source_files_properties(base/floats.cc filters/narrow.cc map/ring.cc
  PROPERTIES COMPILE_OPTIONS "${libhwy_CFLAGS}" SKIP_PRECOMPILE_HEADERS ON)
target_link_libraries(chainring_core INTERFACE $<LINK_ONLY:PkgConfig::libhwy>)
target_include_directories(chainring_core SYSTEM PUBLIC $<BUILD_INTERFACE:${generated_dir}>)

# Some builds of xxHash, Debian's for x86-64 among them, can pick AVX2 or AVX-512 at run time.
include(CheckCXXSymbolExists)
block()
  set(CMAKE_REQUIRED_LIBRARIES PkgConfig::libxxhash)
  set(CMAKE_REQUIRED_QUIET ON)
  check_cxx_symbol_exists(XXH3_64bits_update_dispatch xxh_x86dispatch.h CHAINRING_XXH_DISPATCH)
endblock()
if(CHAINRING_XXH_DISPATCH)
  set_source_files_properties(base/checksum.cc PROPERTIES COMPILE_DEFINITIONS CHAINRING_XXH_DISPATCH)
endif()
