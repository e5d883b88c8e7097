cmake_minimum_required(VERSION 3.20)
project(sprat VERSION 0.1.0 LANGUAGES C)

option(SPRAT_WERROR "Treat warnings as errors" OFF)
option(SPRAT_MINIMAL "Build only what needs nothing but the C library" OFF)
option(SPRAT_PYTHON "Build the Python package" OFF)
option(SPRAT_STATIC_LIBARCHIVE "Link libarchive statically" OFF)
option(SPRAT_TESTS "Build the C tests (needs cmocka)" OFF)
option(SPRAT_COVERAGE "Count the lines that run, for gcovr" OFF)
set(SPRAT_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE)
# No contraction: a result must not depend on which copy of a loop the compiler picked for it.
add_compile_options(
  -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
  -ffp-contract=off -fno-math-errno -fno-trapping-math
  -ffunction-sections -fdata-sections)
add_link_options(-Wl,--gc-sections)
if(SPRAT_MINIMAL)
  add_compile_options(-fno-asynchronous-unwind-tables)
endif()
if(SPRAT_SANITIZE)
  add_compile_options(-fsanitize=${SPRAT_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${SPRAT_SANITIZE})
  add_compile_definitions(SPRAT_ASSERTS)
  if(SPRAT_SANITIZE STREQUAL thread) # whose few tests take less time than optimising would
    add_compile_options(-O0)
    set(SPRAT_WITHOUT_AVX512 ON)
  endif()
  if(CMAKE_C_COMPILER_ID MATCHES Clang) # which would object to NULL + 0, the end of an empty list
    add_compile_options(-fno-sanitize=pointer-overflow)
  endif()
elseif(SPRAT_COVERAGE)
  # gcov derives most counts from others, so a count lost in a race could mark a line that never ran.
  add_compile_options(--coverage -fprofile-update=atomic -O1)
  add_link_options(--coverage)
elseif(SPRAT_WERROR) # not with instrumentation, which sets off false warnings
  add_compile_options(-Werror)
endif()

include(GNUInstallDirs)
include(cmake/library.cmake)
include(cmake/install.cmake)

if(NOT SPRAT_MINIMAL)
  include(cmake/cli.cmake)
endif()

if(SPRAT_PYTHON)
  include(cmake/python.cmake)
endif()

if(SPRAT_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
  add_subdirectory(tests/faults)
  add_subdirectory(tests/fuzz)
endif()
