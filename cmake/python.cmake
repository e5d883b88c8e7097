# The Python package. It is importable from python/ in the build folder, and installs into a wheel.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)

file(GLOB extension_sources CONFIGURE_DEPENDS python/core/*.c)
file(GLOB package_files CONFIGURE_DEPENDS python/sprat/*)
list(FILTER package_files EXCLUDE REGEX __pycache__)

function(sprat_package target folder library)
  add_library(${target} MODULE ${ARGN} ${extension_sources})
  target_compile_definitions(${target} PRIVATE Py_LIMITED_API=0x030B0000)
  target_link_libraries(${target} PRIVATE ${library} Python::Module Python::NumPy)
  # The library's names stay inside, so that a libsprat in the same process cannot replace them.
  target_link_options(${target} PRIVATE -Wl,--exclude-libs,ALL)
  set_target_properties(${target} PROPERTIES
    PREFIX "" OUTPUT_NAME _core SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${folder}/sprat)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${folder}/sprat)
  foreach(path ${package_files})
    get_filename_component(name ${path} NAME)
    file(CREATE_LINK ${path} ${PROJECT_BINARY_DIR}/${folder}/sprat/${name} SYMBOLIC)
  endforeach()
endfunction()

sprat_package(sprat_python python sprat_static)
install(TARGETS sprat_python DESTINATION sprat COMPONENT python EXCLUDE_FROM_ALL)

# The same package on simulated threads, for bench/scaling.py. A source distribution lacks that.
if(EXISTS ${PROJECT_SOURCE_DIR}/bench)
  add_library(sprat_simulated_pool SHARED EXCLUDE_FROM_ALL ${library_objects} bench/simulated_pool.c)
  target_include_directories(sprat_simulated_pool PUBLIC include PRIVATE src)
  target_link_libraries(sprat_simulated_pool PRIVATE -pthread m ${library_links})
  target_link_options(sprat_simulated_pool PRIVATE -Wl,--wrap=team_run,--wrap=clock_seconds)
  sprat_package(sprat_simulated simulated sprat_simulated_pool EXCLUDE_FROM_ALL)
endif()
