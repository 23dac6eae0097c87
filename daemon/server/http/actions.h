/* actions.h - what each route does. Calls about jobs go the way of the socket's, and meet the same checks. */
#pragma once

#include "server/http/exchange.h"

/* `session` is NULL for a route that needs none. */
void exchange_act(struct exchange *exchange, const char *path, struct web_session *session);
