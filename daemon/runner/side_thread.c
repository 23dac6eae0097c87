#include "runner/side_thread.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

bool side_thread_start(struct side_thread *side, void *(*run)(void *context), void *context, struct error *err)
{
    side->wake = eventfd(0, EFD_CLOEXEC);
    if (side->wake >= 0) {
        errno = pthread_create(&side->thread, NULL, run, context);
        if (errno == 0)
            return true;
    }
    error_errno(err, "cannot start the job's threads");
    if (side->wake >= 0)
        close(side->wake);
    return false;
}

void side_thread_stop(struct side_thread *side)
{
    eventfd_write(side->wake, 1);
    pthread_join(side->thread, NULL);
    close(side->wake);
}
