set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  find_program(CHAINRING_CCACHE ccache)
  if(CHAINRING_CCACHE)
    # With a base folder, every checkout on a machine shares one cache.
    set(CMAKE_CXX_COMPILER_LAUNCHER
        env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1
        CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_ctime,include_file_mtime
        CCACHE_INODECACHE=1 ${CHAINRING_CCACHE})
  endif()
  find_program(CHAINRING_MOLD mold)
  if(CHAINRING_MOLD)
    add_link_options(-fuse-ld=mold)
    if(CMAKE_CROSSCOMPILING)
      # A cross compiler looks on the PATH only for programs that bear its target's name.
      cmake_path(GET CHAINRING_MOLD PARENT_PATH mold_folder)
      add_link_options(-B${mold_folder})
    endif()
    if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 16)
      # mold 2.40 cannot read the script through which GCC 16 adds this library, which we never use.
      add_link_options(-fno-link-libatomic)
    endif()
  endif()
endif()

# A fused multiply-add rounds differently, and results must not depend on the processor.
add_compile_options(-ffp-contract=off -fno-semantic-interposition)
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 reports these falsely inside std::string and std::optional (GCC bugs 105329, 80635).
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized)
endif()
if(CHAINRING_WERROR)
  add_compile_options(-Werror)
endif()

if(CHAINRING_SANITIZE)
  add_compile_options(-fsanitize=${CHAINRING_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${CHAINRING_SANITIZE})
endif()
