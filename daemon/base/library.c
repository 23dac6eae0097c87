#include "base/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

static bool is_filled(const char *table, size_t count)
{
    void *last;

    memcpy(&last, table + (count - 1) * sizeof last, sizeof last);
    return last != NULL;
}

static bool fill(char *table, const char *file, const char *const *names, struct error *err)
{
    void *library = dlopen(file, RTLD_LAZY), *function = library;

    for (size_t i = 0; function && names[i]; i++) {
        function = dlsym(library, names[i]);
        memcpy(table + i * sizeof function, &function, sizeof function);
    }
    return function || error_set(err, "cannot load a library that driftd needs: %s", dlerror());
}

bool library_load(void *table, const char *file, const char *const *names, struct error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    size_t count = 0;

    while (names[count])
        count++;
    pthread_mutex_lock(&lock);
    bool ok = is_filled(table, count) || fill(table, file, names, err);
    pthread_mutex_unlock(&lock);
    return ok;
}
