#include "jobs/old_check_lookup.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "runner/history/old_check.h"

struct old_check_lookup {
    struct old_check_lookup **pending; /* NULL once it is cancelled. */
    struct child *child;
    /* The rest belongs to the store's thread until the callback. */
    uid_t uid;
    int64_t after;
    struct arena arena;
    Drift__Share share;
};

static bool read_check(sqlite3 *db, void *context, struct error *err)
{
    struct old_check_lookup *lookup = context;

    (void)err;
    lookup->share.old_check = old_check_read(db, lookup->uid, lookup->after, &lookup->arena);
    return true;
}

static void on_read(void *context, const struct store_answer *answer)
{
    struct old_check_lookup *lookup = context;

    (void)answer;
    if (lookup->pending) {
        *lookup->pending = NULL;
        child_send(lookup->child, &lookup->share.base);
    }
    arena_free(&lookup->arena);
    free(lookup);
}

bool old_check_lookup_answer(struct old_check_lookup **pending, const Drift__Report *report, struct store *store,
                             uid_t uid, struct child *child, struct error *err)
{
    if (!report->old_check_wanted)
        return true;
    if (*pending)
        return error_set(err, "it asks for an old check before it has had the last one");
    *pending = xmalloc(sizeof **pending);
    **pending =
        (struct old_check_lookup){pending, child, uid, report->old_check_wanted->after, .share = DRIFT__SHARE__INIT};
    store_run(store, false, read_check, on_read, *pending);
    return true;
}

void old_check_lookup_cancel(struct old_check_lookup **pending)
{
    if (*pending)
        (*pending)->pending = NULL;
    *pending = NULL;
}
