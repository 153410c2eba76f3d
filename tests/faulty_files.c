// Preloaded into a process, it makes the calls that a save uses behave as on other file systems.
//
// REFUSE="fchmod=1 fsync=95" fails those calls with those codes. INTERRUPT=1 fails every other call
// with EINTR. KILL_AT=n kills the process just before its nth change to a name.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

int raise(int);

static int fails(const char *name, int renames, int *calls) {
    static int changes;
    const char *refused = getenv("REFUSE"), *kill_at = getenv("KILL_AT");
    const char *found = refused ? strstr(refused, name) : NULL;
    if (found) return errno = atoi(found + strlen(name) + 1), 1;
    if (getenv("INTERRUPT") && ++*calls % 2) return errno = EINTR, 1;
    if (renames && kill_at && ++changes == atoi(kill_at)) raise(9);
    return 0;
}

#define WRAP(name, renames)                                      \
    int name(long a, long b, long c, long d, long e) {           \
        static int calls;                                        \
        int (*real)(long, long, long, long, long) = dlsym(RTLD_NEXT, #name); \
        return fails(#name, renames, &calls) ? -1 : real(a, b, c, d, e);     \
    }

WRAP(fchmod, 0)
WRAP(flock, 0)
WRAP(fsync, 0)
WRAP(linkat, 1)
WRAP(rename, 1)
WRAP(unlink, 1)
