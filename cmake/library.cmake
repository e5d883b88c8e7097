# libsprat, static and shared. Files in a folder isa/ are compiled for each instruction set.
find_package(PkgConfig QUIET)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
file(GLOB kernel_sources CONFIGURE_DEPENDS src/kernels/isa/*.c src/kernels/*/isa/*.c)
list(REMOVE_ITEM library_sources ${kernel_sources})

function(sprat_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_include_directories(${name} PRIVATE include src)
  set(library_objects ${library_objects} $<TARGET_OBJECTS:${name}> PARENT_SCOPE)
endfunction()

function(sprat_kernels isa)
  string(TOUPPER ${isa} isa_macro)
  sprat_objects(sprat_${isa} ${kernel_sources})
  target_compile_definitions(sprat_${isa} PRIVATE SPRAT_${isa_macro})
  # Unless asked, GCC's -O2 vectorises only loops that need no tail.
  target_compile_options(sprat_${isa} PRIVATE ${ARGN} -ftree-vectorize)
  set(library_objects ${library_objects} PARENT_SCOPE)
endfunction()

# sprat_dependency(UTF8PROC libutf8proc) links a pkg-config module and defines SPRAT_HAVE_UTF8PROC,
# unless the module is missing or the build is minimal. Call it below sprat_objects(sprat_common).
function(sprat_dependency name module)
  if(SPRAT_MINIMAL)
    return()
  endif()
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(${name} QUIET ${module})
  endif()
  if(NOT ${name}_FOUND)
    message(WARNING "pkg-config does not find ${module}, so the features that need it are left out")
    return()
  endif()
  # The shared libarchive brings libxml2 and ICU with it, which would add 30 MB to a wheel.
  if(name STREQUAL "ARCHIVE" AND SPRAT_STATIC_LIBARCHIVE)
    list(TRANSFORM ARCHIVE_LDFLAGS REPLACE "^-larchive$" "-l:libarchive.a")
    list(APPEND ARCHIVE_LDFLAGS -Wl,--exclude-libs,libarchive.a)
  endif()
  target_include_directories(sprat_common SYSTEM PRIVATE ${${name}_INCLUDE_DIRS})
  target_compile_definitions(sprat_common PRIVATE SPRAT_HAVE_${name})
  set(library_links ${library_links} ${${name}_LDFLAGS} PARENT_SCOPE)
  set(library_modules ${library_modules} ${module} PARENT_SCOPE)
endfunction()

file(GLOB_RECURSE library_headers CONFIGURE_DEPENDS src/*.h)
set(source_digest ${PROJECT_BINARY_DIR}/generated/base/source_digest.h)
add_custom_command(OUTPUT ${source_digest} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${source_digest} -P cmake/source_digest.cmake
  DEPENDS ${library_sources} ${kernel_sources} ${library_headers})
add_custom_target(source-digest DEPENDS ${source_digest})

sprat_objects(sprat_common ${library_sources})
target_include_directories(sprat_common PRIVATE ${PROJECT_BINARY_DIR}/generated)
add_dependencies(sprat_common source-digest)
sprat_dependency(ARCHIVE "libarchive;zlib")
sprat_dependency(JANSSON jansson)
sprat_dependency(PCRE2 libpcre2-8)
sprat_dependency(UTF8PROC libutf8proc)
sprat_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  sprat_kernels(avx2 -mavx2 -mfma -mf16c -mbmi2 -mpopcnt)
  if(SPRAT_MINIMAL OR SPRAT_WITHOUT_AVX512)
    add_compile_definitions(SPRAT_WITHOUT_AVX512)
  else()
    sprat_kernels(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c -mbmi2 -mpopcnt)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  sprat_kernels(neon)
endif()

# The vector kernels that networks spend their time in keep their speed; the rest gives way to size.
if(SPRAT_MINIMAL)
  include(CheckCCompilerFlag)
  check_c_compiler_flag(-Oz has_oz) # GCC has it from version 12
  foreach(objects sprat_common sprat_portable)
    target_compile_options(${objects} PRIVATE $<IF:$<BOOL:${has_oz}>,-Oz,-Os>)
  endforeach()
  set(small_kernels ${kernel_sources})
  list(FILTER small_kernels EXCLUDE REGEX "kernels/(matrix|conv|attention|similarity)/|/(unary|norm)[.]c$")
  set_source_files_properties(${small_kernels} PROPERTIES COMPILE_OPTIONS -Os)
endif()

# The static library is one object whose inner names are local, so that none can clash with a
# program's own. The tests link sprat_internal, which keeps them.
add_library(sprat_internal STATIC ${library_objects})
add_custom_command(OUTPUT sprat.o DEPENDS sprat_internal
  COMMAND ${CMAKE_LINKER} -r --whole-archive $<TARGET_FILE:sprat_internal> -o sprat.o
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden sprat.o)
add_library(sprat_static STATIC ${PROJECT_BINARY_DIR}/sprat.o)
add_library(sprat_shared SHARED ${library_objects})

set_target_properties(sprat_static sprat_shared PROPERTIES OUTPUT_NAME sprat LINKER_LANGUAGE C)
# Before 1.0, each minor release may change the binary interface.
set_target_properties(sprat_shared PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
foreach(library sprat_internal sprat_static sprat_shared)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE -pthread m ${library_links})
endforeach()
add_library(sprat::sprat ALIAS sprat_shared)
add_library(sprat::static ALIAS sprat_static)
