# The program behind tests/python/robustness/test_faults.py.
add_executable(fail_each EXCLUDE_FROM_ALL main.c allocations.c files.c models.c ranking.c)
target_include_directories(fail_each PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(fail_each PRIVATE -fno-builtin)
target_link_libraries(fail_each PRIVATE sprat_internal m)
foreach(call close fchmod fstat fsync mkdir openat opendir pread readdir realpath rename stat
    syscall write)
  target_link_options(fail_each PRIVATE -Wl,--wrap=${call})
endforeach()
set_target_properties(fail_each PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(c-tests fail_each)
