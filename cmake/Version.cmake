# Sets CUPOOL_VERSION from the header, which is where the version is written.
file(STRINGS "${CMAKE_CURRENT_LIST_DIR}/../include/cupool.h" CUPOOL_VERSION
     REGEX "^#define CUPOOL_VERSION_(MAJOR|MINOR|PATCH) ")
list(TRANSFORM CUPOOL_VERSION REPLACE "^.* " "")
list(JOIN CUPOOL_VERSION "." CUPOOL_VERSION)
