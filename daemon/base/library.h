/* library.h - shared libraries that are loaded only by the processes that use them.
 *
 * Every job starts driftd anew. Linking the libraries that most jobs never call, which bring OpenSSL, GnuTLS and a
 * dozen others along, would more than triple the cost of that start. mk/libraries.mk lists them.
 * An empty file name stands for the program itself, which holds the library if `make dist` built it.
 *
 *     #define ZIP_FUNCTIONS(X) X(zip_open) X(zip_close)
 *     static struct { ZIP_FUNCTIONS(LIBRARY_MEMBER) } zip;
 *     if (LIBRARY_LOAD(zip, SONAME_zip, ZIP_FUNCTIONS, err))
 *         zip.zip_open(...);
 */
#pragma once

#include "base/error.h"

#define LIBRARY_MEMBER(function) __typeof__(function) *(function);
#define LIBRARY_NAME(function) #function,
#define LIBRARY_LOAD(table, file, functions, err) \
    library_load(&(table), file, (const char *const[]){functions(LIBRARY_NAME) NULL}, err)

/* Fills `table`, which starts as zeros, with a pointer for each name. Any thread may call it, any number of times. */
bool library_load(void *table, const char *file, const char *const *names, struct error *err);
