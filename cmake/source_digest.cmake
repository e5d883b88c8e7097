# Writes a digest of the library's source to OUTPUT. Cached weights are keyed by it, since any change
# of the source may change how they are packed.
file(GLOB_RECURSE files src/*.c src/*.h)
list(SORT files)
foreach(file ${files})
  file(SHA256 ${file} digest)
  string(APPEND digests ${digest})
endforeach()
string(SHA256 digest "${digests}")
file(WRITE ${OUTPUT} "#define SPRAT_SOURCE_DIGEST \"${digest}\"\n")
