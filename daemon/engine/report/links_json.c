#include "engine/report/links_json.h"

#include "base/json_writer.h"
#include "base/number.h"

void links_json_add(struct buffer *out, enum transfer_role role, const struct link_partner *partners, size_t count)
{
    static const char *const types[] = {
        [TRANSFER_SENDS] = "send", [TRANSFER_RECEIVES] = "receive", [TRANSFER_BOTH] = "send_receive"};
    struct json_writer json = {.out = out, .tight = true};
    char rank[NUMBER_TEXT_MAX];

    json_open(&json, NULL, '{');
    if (count) {
        json_put_text(&json, "communications_type", str_from(types[role]));
        json_open(&json, "nodes_info", '{');
        for (const struct link_partner *partner = partners; partner < partners + count; partner++) {
            json_put_key(&json, (struct str){rank, int_format(rank, partner->rank)});
            json_open(&json, NULL, '[');
            json_put_text(&json, NULL, str_from(partner->state));
            json_put_text(&json, NULL, str_from(partner->label));
            json_close(&json, ']');
        }
        json_close(&json, '}');
    }
    json_close(&json, '}');
}
