#include <stdio.h>
#include <stdlib.h>

#include "client/manual/manual.h"

int main(int argc, char **argv)
{
    const char *what = argc == 2 ? argv[1] : "";

    if (strcmp(what, "drift.1") == 0)
        manual_write_page();
    else if (strcmp(what, "drift.bash") == 0)
        manual_write_bash();
    else if (strcmp(what, "drift.zsh") == 0)
        manual_write_zsh();
    else
        return fputs("usage: write-manual drift.1|drift.bash|drift.zsh\n", stderr), EXIT_FAILURE;
    return fflush(stdout) != 0;
}
