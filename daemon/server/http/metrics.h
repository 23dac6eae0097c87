/* metrics.h - the daemon's figures in Prometheus's text format. Anyone on the host may read them, so none is a user's.
 */
#pragma once

#include "server/http/front_end.h"

void metrics_write(struct buffer *out, const struct http *http);
