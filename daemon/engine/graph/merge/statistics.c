#include "engine/graph/merge/statistics.h"

#include <math.h>

#include "engine/formats/msprobe/leaf.h"
#include "engine/report/parameters.h"

static const double rounding = 1e-6;

static bool is_mergeable(const struct value *value)
{
    static const struct str mergeable[] = {
        STR_INIT("torch.float32"), STR_INIT("torch.bfloat16"), STR_INIT("torch.float16"), STR_INIT("torch.float64"),
        STR_INIT("torch.int64"),   STR_INIT("torch.int32"),    STR_INIT("torch.int8"),    STR_INIT("Float32"),
        STR_INIT("Float16"),       STR_INIT("BFloat16"),
    };

    return value && str_is_one_of(value->form->dtype_label, mergeable, ARRAY_LEN(mergeable));
}

size_t shards_mergeable(const struct shard *shards, size_t count)
{
    size_t mergeable = 0;

    while (mergeable < count && is_mergeable(shards[mergeable].value))
        mergeable++;
    return mergeable;
}

static bool sums_agree(double a, double b)
{
    if (isinf(a) && isinf(b))
        return true;
    if (isnan(a) || isnan(b))
        return isnan(a) && isnan(b);
    return fabs(a == 0 ? b : (a - b) / a) < rounding;
}

bool shards_differ(const struct shard *shards, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        if (shards[0].value->stat_kinds[STAT_MAX] == SCALAR_ABSENT &&
            !str_equal(value_checksum(shards[0].value), value_checksum(shards[i].value)))
            return true;
        for (enum statistic statistic = 0; statistic < STAT_COUNT; statistic++) {
            double a, b;

            if (pyval_number(LEAF_STATISTIC(shards[0].value, statistic), &a) &&
                pyval_number(LEAF_STATISTIC(shards[i].value, statistic), &b) &&
                !(statistic <= STAT_MIN ? a == b : sums_agree(a, b)))
                return true;
        }
    }
    return false;
}

bool statistics_equal(const struct value *a, const struct value *b)
{
    for (enum statistic statistic = 0; statistic < STAT_COUNT; statistic++) {
        double first, second;

        if (pyval_number(LEAF_STATISTIC(a, statistic), &first) && pyval_number(LEAF_STATISTIC(b, statistic), &second) &&
            first != second)
            return false;
    }
    return true;
}

void merge_line_begin(struct buffer *lines)
{
    buffer_add(lines, lines->len ? STR(",\"") : STR("[\""));
}

void merge_line_end(struct buffer *lines)
{
    buffer_add_char(lines, '"');
}

/* msprobe takes squares and roots with pow(), whose last bit can differ from that of the product or the sqrt() that a
 * compiler would put in its place. That bit decides whether an error is 0, which the growth rule asks. */
static double power(double base, volatile double exponent)
{
    return pow(base, exponent);
}

/* The largest or smallest is one of the values themselves, so an integer stays one. */
static bool combine(const struct shard *shards, size_t count, enum statistic statistic, struct pyval *result)
{
    double best = 0, sum = 0, number;

    for (size_t i = 0; i < count; i++) {
        const struct pyval *value = LEAF_STATISTIC(shards[i].value, statistic);

        if (!pyval_number(value, &number))
            return false;
        sum += statistic == STAT_NORM ? power(number, 2) : number;
        if (i == 0 || (statistic == STAT_MAX ? number > best : number < best) || isnan(number)) {
            best = number;
            *result = *value;
        }
    }
    if (statistic > STAT_MIN)
        *result = pyval_from_double(statistic == STAT_MEAN ? sum / (double)count : power(sum, 0.5));
    return true;
}

static void add_formula(struct buffer *lines, const struct shard *shards, size_t count, enum statistic statistic)
{
    static const struct {
        struct str opening, between, closing;
    } formulas[STAT_COUNT] = {
        [STAT_MAX] = {STR_INIT(" Max = max("), STR_INIT(", "), STR_INIT(")")},
        [STAT_MIN] = {STR_INIT(" Min = min("), STR_INIT(", "), STR_INIT(")")},
        [STAT_MEAN] = {STR_INIT(" Mean = ("), STR_INIT(" + "), STR_INIT(") / ")},
        [STAT_NORM] = {STR_INIT(" Norm = sqrt("), STR_INIT("^2 + "), STR_INIT("^2)")},
    };

    for (size_t i = 0; i < count; i++) {
        buffer_add(lines, i ? formulas[statistic].between : formulas[statistic].opening);
        pyval_add_text(lines, LEAF_STATISTIC(shards[i].value, statistic));
    }
    buffer_add(lines, formulas[statistic].closing);
    if (statistic == STAT_MEAN)
        buffer_add_int(lines, (int64_t)count);
    buffer_add(lines, STR(" = "));
}

void shards_combine(struct merger *merger, struct node *node, size_t value, const struct shard *shards, size_t count,
                    struct buffer *lines)
{
    struct str key = parameter_key(&merger->scratch, node, &node->values[value]);

    if (key.len > node->label.len && str_starts_with(key, node->label))
        key = str_skip(key, node->label.len + 1);
    for (enum statistic statistic = 0; count > 1 && statistic < STAT_COUNT; statistic++) {
        struct pyval result;

        if (!combine(shards, count, statistic, &result))
            continue;
        leaf_set_statistic(&merger_own_values(merger, node)[value], statistic, &result);
        merge_line_begin(lines);
        buffer_add_json_escaped(lines, key);
        add_formula(lines, shards, count, statistic);
        pyval_add_text(lines, &result);
        merge_line_end(lines);
    }
}

static bool peers_have_alarms_or_gaps(const struct node *node)
{
    for (size_t member = 1; member < node_member_count(node); member++) {
        const struct node *peer = node_member(node, member);

        for (size_t i = 0; i < peer->value_count; i++)
            if (value_alarm(&peer->values[i]) || value_lacks_statistics(&peer->values[i]))
                return true;
    }
    return false;
}

static void take_nonfinite(struct value *value, const struct value *shard)
{
    for (enum statistic statistic = 0; statistic < STAT_COUNT; statistic++) {
        if (shard->stat_kinds[statistic] == SCALAR_FLOAT && !isfinite(shard->stats[statistic]))
            value_set_statistic(value, statistic, shard->stats[statistic]);
    }
}

void shards_show_alarms(struct merger *merger, struct node *node)
{
    size_t count = node_member_count(node);

    arena_reset(&merger->scratch);
    const struct shard *shards = peers_have_alarms_or_gaps(node) ? node_shards(&merger->scratch, node) : NULL;
    for (size_t i = 0; shards && i < node->value_count * count; i++) {
        const struct value *shown = &node->values[i / count], *shard = shards[i].value;

        if (!shard || shown->form->kind != VALUE_TENSOR)
            continue;
        if (value_alarm(shard) > value_alarm(shown))
            take_nonfinite(&merger_own_values(merger, node)[i / count], shard);
        else if (value_lacks_statistics(shard) && value_alarm(shown) <= ALARM_MASK)
            value_copy_statistics(merger->arena, &merger_own_values(merger, node)[i / count], shard);
    }
    /* A peer may show another stage's values than the node does. */
    for (size_t member = 1; member < count; member++)
        merger_take_alarms(merger, node, node_member(node, member));
}
