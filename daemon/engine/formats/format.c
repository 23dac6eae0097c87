#include "engine/formats/format.h"

#include "base/path.h"
#include "engine/formats/checkpoint/checkpoint.h"
#include "engine/formats/msprobe/files.h"
#include "engine/formats/recording/files.h"

static const struct rank_file msprobe_files[] = {
    {"dump.json", true}, {"debug.json", true}, {"construct.json", false}, {"stack.json", false}, {NULL, false},
};

static const struct rank_file recording_files[] = {{RECORDING_HEAD, true}, {RECORDING_NUMBERS, true}, {NULL, false}};

static const struct format formats[] = {
    {.recognises = recording_recognises,
     .open_run = recording_open,
     .read_dump = recording_read,
     .tensor_path = recording_tensor_path,
     .read_parents = recording_read_parents,
     .read_stacks = recording_read_stacks,
     .check_structure = recording_check_structure,
     .is_recording = true,
     .parents_file = RECORDING_HEAD,
     .files = recording_files,
     .tensor_folder = RECORDING_TENSORS},
    {.open_run = folder_open,
     .read_dump = dump_file_read,
     .tensor_path = dump_file_tensor_path,
     .read_parents = construct_read,
     .read_stacks = stack_file_read,
     .check_structure = folder_check_structure,
     .parents_file = "construct.json",
     .files = msprobe_files,
     .tensor_folder = "dump_tensor_data"},
};

const struct format *format_of(const char *path)
{
    const struct format *format = formats;

    while (format->recognises && !format->recognises(path))
        format++;
    return format;
}

const struct format *format_of_input(const char *path)
{
    static const struct format checkpoints = {checkpoint_recognises, checkpoint_open_run, checkpoint_read,
                                              .is_checkpoint = true};
    const struct format *format = format_of(path);

    return !format->recognises && checkpoints.recognises(path) ? &checkpoints : format;
}

bool run_open_as(const struct format *format, struct arena *arena, const char *path, const struct run *like,
                 struct run *run, struct error *err)
{
    *run = (struct run){.format = format, .path = arena_str(arena, str_from(path)).data};
    return format->open_run(arena, like, run, err);
}

bool run_open(struct arena *arena, const char *path, const struct run *like, struct run *run, struct error *err)
{
    return run_open_as(format_of(path), arena, path, like, run, err);
}

const struct dump *dump_load(struct arena *arena, const char *path, const struct read_progress *progress,
                             struct error *err)
{
    const struct format *format = format_of_input(path);
    struct dump *dump = format->read_dump(arena, path, progress, err);

    if (dump) {
        dump->format = format;
        dump_assert_sound(dump);
    }
    return dump;
}

const struct stacks *dump_stacks(struct arena *arena, const char *folder, const char *file, struct error *err)
{
    return format_of(folder)->read_stacks(arena, folder, file, err);
}

const char *dump_tensor_folder(struct arena *arena, const char *path)
{
    return arena_concat(arena, path_folder(str_from(path)), str_from(format_of(path)->tensor_folder)).data;
}
