/* random_name.h - a name that no other process, on any host, will choose. */
#pragma once

#include "base/error.h"

enum { RANDOM_NAME_SIZE = 33 };

/* 128 random bits in hexadecimal. */
bool random_name(char name[RANDOM_NAME_SIZE], struct error *err);
