# The `sprat` command.
if(PKG_CONFIG_FOUND)
  pkg_check_modules(CLI QUIET jansson libjpeg libmpg123 libpng sndfile)
  pkg_check_modules(CLI_ARCHIVE QUIET libarchive)
endif()
find_library(CSV_LIBRARY csv) # it comes with no pkg-config file
if(NOT CLI_FOUND OR NOT CLI_ARCHIVE_FOUND OR NOT CSV_LIBRARY)
  message(WARNING "The sprat command is left out. On Debian it needs pkg-config libarchive-dev "
    "libcsv-dev libjansson-dev libjpeg-dev libmpg123-dev libpng-dev libsndfile1-dev")
  return()
endif()

# The shared libarchive brings libxml2 and ICU with it, which would add 30 MB to a wheel.
if(SPRAT_STATIC_LIBARCHIVE)
  list(TRANSFORM CLI_ARCHIVE_STATIC_LDFLAGS REPLACE "^-larchive$" "-l:libarchive.a")
  list(REMOVE_ITEM CLI_ARCHIVE_STATIC_LDFLAGS -lxml2) # only for xar, which the linker drops
  set(CLI_ARCHIVE_LDFLAGS ${CLI_ARCHIVE_STATIC_LDFLAGS})
endif()

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(sprat_cli ${cli_sources})
set_target_properties(sprat_cli PROPERTIES OUTPUT_NAME sprat)
target_include_directories(sprat_cli PRIVATE cli)
target_include_directories(sprat_cli SYSTEM PRIVATE ${CLI_INCLUDE_DIRS} ${CLI_ARCHIVE_INCLUDE_DIRS})
target_link_libraries(sprat_cli PRIVATE sprat_static ${CLI_LDFLAGS} ${CLI_ARCHIVE_LDFLAGS}
  ${CSV_LIBRARY} m)
target_link_options(sprat_cli PRIVATE -Wl,--as-needed)

if(SKBUILD)
  install(TARGETS sprat_cli DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
else()
  install(TARGETS sprat_cli)
endif()
