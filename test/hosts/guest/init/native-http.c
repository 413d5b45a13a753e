/* torpor-http alone, built for this machine. */
#include "../../../../hosts/guest/init/init.h"

int main(int argc, char **argv) { return post_each_message(argc - 1, argv + 1); }
