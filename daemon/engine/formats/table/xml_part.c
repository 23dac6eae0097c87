#include "engine/formats/table/xml_part.h"

#include <expat.h>

#include "base/alloc.h"

enum { TEXT_MAX = 1 << 24, TAG_MAX = 1 << 20, DEPTH_MAX = 64 };
static const uint64_t part_size_max = UINT64_C(1) << 36;

struct xml_stream {
    XML_Parser parser;
    const struct xml_handler *handler;
    void *context;
    struct error *err;
    struct buffer text;
    size_t depth;
    size_t unparsed; /* Bytes given to expat since it last made anything of them. */
    bool is_stopped;
};

static const char *local_name(const char *name)
{
    const char *colon = strchr(name, ':');

    return colon ? colon + 1 : name;
}

struct str xml_attribute(const char **attributes, const char *name)
{
    for (; *attributes; attributes += 2)
        if (strcmp(local_name(*attributes), name) == 0)
            return str_from(attributes[1]);
    return STR("");
}

static void stop_unless(struct xml_stream *stream, bool ok)
{
    stream->unparsed = 0;
    if (!ok) {
        stream->is_stopped = true;
        XML_StopParser(stream->parser, XML_FALSE);
    }
}

static void on_start(void *context, const char *name, const char **attributes)
{
    struct xml_stream *stream = context;

    stream->text.len = 0;
    if (!stream->is_stopped)
        stop_unless(stream,
                    ++stream->depth > DEPTH_MAX
                        ? error_set(stream->err, "the XML is nested deeper than the limit of %d levels", DEPTH_MAX)
                        : stream->handler->start(stream->context, local_name(name), attributes, stream->err));
}

static void on_end(void *context, const char *name)
{
    struct xml_stream *stream = context;

    stream->depth--;
    if (!stream->is_stopped && stream->handler->end)
        stop_unless(stream,
                    stream->handler->end(stream->context, local_name(name), buffer_str(&stream->text), stream->err));
    stream->text.len = 0;
}

static void on_text(void *context, const char *text, int length)
{
    struct xml_stream *stream = context;

    buffer_add_bytes(&stream->text, text, (size_t)length);
    if (!stream->is_stopped)
        stop_unless(stream, stream->text.len <= TEXT_MAX ||
                                error_set(stream->err, "a text is longer than the limit of %d MiB", TEXT_MAX >> 20));
}

static void on_doctype(void *context, const char *name, const char *system_id, const char *public_id, int has_subset)
{
    struct xml_stream *stream = context;

    (void)name, (void)system_id, (void)public_id, (void)has_subset;
    stop_unless(stream, error_set(stream->err, "the XML has a document type, which no workbook does"));
}

static bool feed(struct xml_stream *stream, struct str piece, bool is_last)
{
    if (stream->unparsed > TAG_MAX)
        return error_set(stream->err, "an XML tag is longer than the limit of %d MiB", TAG_MAX >> 20);
    stream->unparsed += piece.len;
    if (XML_Parse(stream->parser, piece.data, (int)piece.len, is_last) == XML_STATUS_OK)
        return true;
    if (!stream->is_stopped)
        error_set(stream->err, "the XML is malformed: %s", XML_ErrorString(XML_GetErrorCode(stream->parser)));
    return false;
}

static bool take_piece(void *context, struct str piece, struct error *err)
{
    struct xml_stream *stream = context;

    (void)err;
    if (stream->handler->progress)
        stream->handler->progress(stream->context, piece.len);
    return feed(stream, piece, false);
}

bool xml_part_read(const struct zip *zip, const struct zip_member *member, const struct xml_handler *handler,
                   void *context, struct error *err)
{
    struct xml_stream stream = {.parser = XML_ParserCreate(NULL), .handler = handler, .context = context, .err = err};

    if (!stream.parser)
        alloc_fail();
    XML_SetUserData(stream.parser, &stream);
    XML_SetElementHandler(stream.parser, on_start, on_end);
    XML_SetCharacterDataHandler(stream.parser, on_text);
    XML_SetStartDoctypeDeclHandler(stream.parser, on_doctype);
    bool ok = zip_stream(zip, member, part_size_max, take_piece, &stream, err) &&
              (feed(&stream, STR(""), true) || error_prefix(err, "%.*s", STR_ARG(member->name)));
    XML_ParserFree(stream.parser);
    buffer_free(&stream.text);
    return ok;
}
