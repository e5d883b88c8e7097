# Each test_*.c is one cmocka program, which may use the library's inner headers.
find_library(CMOCKA cmocka REQUIRED)
add_custom_target(c-tests)
add_custom_target(kernel-tests)

# The tests that include isa_setting.h run once for each of these. ctest lists those that this CPU
# cannot run as skipped.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(isa_settings portable neon,-vnni neon,+vnni)
else()
  set(isa_settings portable avx2 avx2,+vnni avx512,-vnni,-vpopcnt,-paired avx512,+paired
    avx512,+vnni,-paired avx512,+vpopcnt)
endif()

file(GLOB test_sources CONFIGURE_DEPENDS test_*.c)
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} EXCLUDE_FROM_ALL ${source})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} PRIVATE sprat_internal ${CMOCKA} m)
  add_dependencies(c-tests ${name})
  if(name MATCHES ^test_kernels_)
    add_dependencies(kernel-tests ${name})
  endif()
  file(STRINGS ${source} follows_setting REGEX "isa_setting.h")
  if(follows_setting)
    foreach(setting ${isa_settings})
      add_test(NAME ${name}:${setting} COMMAND ${name})
      set_tests_properties(${name}:${setting} PROPERTIES
        ENVIRONMENT SPRAT_ISA=${setting} SKIP_RETURN_CODE 77)
    endforeach()
  else()
    add_test(NAME ${name} COMMAND ${name})
  endif()
endforeach()
target_compile_definitions(test_operator_docs
  PRIVATE OPERATORS_PAGE="${PROJECT_SOURCE_DIR}/docs/operators.md")

target_compile_definitions(test_nnef PRIVATE SAVED_MODELS="${PROJECT_SOURCE_DIR}/tests/saved")

# The examples are built with the tests, which run them.
file(GLOB example_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/*.c)
foreach(source ${example_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE sprat_static)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()
