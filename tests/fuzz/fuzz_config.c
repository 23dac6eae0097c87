/* driftd.conf, read and then reloaded. Every error must name a line. */
#include <assert.h>
#include <stdint.h>

#include "server/config.h"

static void ignore(const char *key)
{
    (void)key;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct config running, fresh;
    struct error err;

    config_init(&running, true);
    config_init(&fresh, true);
    if (config_parse(&fresh, (struct str){(const char *)data, size}, &err))
        config_update(&running, &fresh, ignore);
    else
        assert(str_starts_with(str_from(err.text), STR("line ")));
    config_fini(&fresh);
    config_fini(&running);
    return 0;
}
