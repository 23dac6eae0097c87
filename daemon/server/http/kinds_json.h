/* kinds_json.h - the kinds of job and their options, as `GET kinds` of docs/http-api.md describes them. */
#pragma once

#include <jansson.h>

json_t *kinds_to_json(void);
