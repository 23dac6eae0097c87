/* request.h - libmicrohttpd's callbacks: they gather a request within its limits, and hand it to its route's action. */
#pragma once

#include "server/http/exchange.h"

enum MHD_Result request_on_data(void *http, struct MHD_Connection *connection, const char *path, const char *method,
                                const char *version, const char *upload, size_t *upload_size, void **state);
void request_on_completed(void *http, struct MHD_Connection *connection, void **state,
                          enum MHD_RequestTerminationCode reason);
