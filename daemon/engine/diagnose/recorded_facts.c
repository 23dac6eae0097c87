#include "engine/diagnose/recorded_facts.h"

#include <stdlib.h>

enum { KERNELS_SHOWN_MOST = 200 };

static char *keep(struct arena *arena, const char *text)
{
    return (char *)arena_str(arena, str_from(text ? text : "")).data;
}

static float in_roundoffs(const struct kernel_error *kernel)
{
    return kernel->error / MAX(dtypes[kernel->dtype].roundoff, method.roundoff_least);
}

static int compare_kernels(const void *first, const void *second)
{
    const struct kernel_error *a = first, *b = second;
    int order = COMPARE(in_roundoffs(b), in_roundoffs(a));

    return order ? order : strcmp(a->op, b->op) ? strcmp(a->op, b->op) : COMPARE(a->dtype, b->dtype);
}

static void add_kernels(struct diagnosis *diagnosis, struct map *known, size_t *capacity,
                        const struct unit_record *record)
{
    for (size_t i = 0; i < record->kernels.count; i++) {
        const struct kernel_error *own = &record->kernels.items[i];
        const uint64_t key[] = {str_hash(str_from(own->op)), own->dtype};
        bool added;
        struct map_entry *entry = map_put_copy(known, STR_BYTES(key), &added);

        if (added) {
            diagnosis->kernels =
                arena_make_room(known->arena, diagnosis->kernels, diagnosis->kernel_count, capacity, sizeof *own);
            diagnosis->kernels[entry->number = diagnosis->kernel_count++] =
                (struct kernel_error){keep(known->arena, own->op), .dtype = own->dtype};
        }
        struct kernel_error *all = &diagnosis->kernels[entry->number];
        all->calls += own->calls;
        all->error = MAX(all->error, MIN(own->error, 1));
        all->bias = fabsf(own->bias) > fabsf(all->bias) ? MAX(MIN(own->bias, 1), -1) : all->bias;
    }
}

void diagnosis_gather_recorded(struct diagnosis *diagnosis, struct arena *arena, const struct unit_record *records,
                               size_t count)
{
    size_t setting_capacity = 0, kernel_capacity = 0;
    struct map settings, kernels;

    map_init(&settings, arena, 0);
    map_init(&kernels, arena, 0);
    for (const struct unit_record *record = records; record < records + count; record++) {
        add_kernels(diagnosis, &kernels, &kernel_capacity, record);
        for (size_t i = 0; i < record->settings.count; i++) {
            const struct differing_setting *own = &record->settings.items[i];
            bool added;

            map_put_copy(&settings, str_from(own->name), &added);
            if (!added)
                continue;
            diagnosis->settings =
                arena_make_room(arena, diagnosis->settings, diagnosis->setting_count, &setting_capacity, sizeof *own);
            diagnosis->settings[diagnosis->setting_count++] =
                (struct differing_setting){keep(arena, own->name), keep(arena, own->target), keep(arena, own->golden)};
        }
    }
    if (diagnosis->kernel_count)
        qsort(diagnosis->kernels, diagnosis->kernel_count, sizeof *diagnosis->kernels, compare_kernels);
    diagnosis->kernel_count = MIN(diagnosis->kernel_count, KERNELS_SHOWN_MOST);
}
