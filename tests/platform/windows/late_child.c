#include "late.h"

int main(int argc, char **argv) {
    return late_start(argc > 1 && *argv[1] == 'g' ? 0 : CUPOOL_HOST);
}
