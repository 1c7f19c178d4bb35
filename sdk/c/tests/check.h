// What the C, C++ and Objective-C tests share. They run under servers.py.

#ifndef CHECK_H
#define CHECK_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CHECK(condition) CHECK_THAT(condition, "")
#define CHECK_THAT(condition, detail)                                                              \
    ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, #condition, detail))

// A test that hangs is ended by the alarm.
#define RUN(test) (printf("%s\n", #test), fflush(stdout), alarm(120), test)

static inline void check_failed(const char *file, int line, const char *what, const char *detail) {
    fprintf(stderr, "%s:%d: failed: %s %s\n", file, line, what, detail);
    _exit(1);
}

static inline const char *setting(const char *name) {
    CHECK_THAT(getenv(name), name);
    return getenv(name);
}

// Whether these are the first bytes of what the origin's /bytes serves.
static inline bool is_pattern(const void *data, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (((const unsigned char *)data)[i] != i % 251) return false;
    return true;
}

#endif
