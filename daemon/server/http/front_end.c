#include "server/http/front_end.h"

struct mhd mhd;

static void on_turn(uv_timer_t *timer);

void http_take_turn(struct http *http)
{
    MHD_UNSIGNED_LONG_LONG timeout_ms;

    uv_timer_stop(&http->turn);
    mhd.MHD_run(http->daemon);
    /* Never 0: libuv would run the timer again before it polls, and a busy client would hold the loop. */
    if (!uv_is_active((uv_handle_t *)&http->turn) && mhd.MHD_get_timeout(http->daemon, &timeout_ms) == MHD_YES)
        uv_timer_start(&http->turn, on_turn, MAX(timeout_ms, 1), 0);
}

static void on_turn(uv_timer_t *timer)
{
    http_take_turn(timer->data);
}

void http_schedule(struct http *http)
{
    if (!http->stopping)
        uv_timer_start(&http->turn, on_turn, 1, 0);
}
