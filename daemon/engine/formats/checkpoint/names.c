/* What a tensor's name tells. */
#include "base/scan.h"
#include "engine/formats/checkpoint/checkpoint.h"
#include "engine/formats/checkpoint/loader.h"
#include "engine/formats/spelling.h"

static bool is_among(struct str word, const char *words)
{
    for (struct str rest = str_from(words); rest.len;)
        if (str_equal(scan_word(&rest), word))
            return true;
    return false;
}

static uint64_t hash_with(uint64_t hash, struct str text)
{
    uint64_t both[] = {hash, str_hash(text)};

    return str_hash(STR_BYTES(both));
}

static struct str plain_name(struct arena *arena, struct str name)
{
    char *dotted = arena_copy(arena, name.data, name.len);

    for (size_t i = 0; i < name.len; i++)
        dotted[i] = (char)(dotted[i] == '/' ? '.' : dotted[i]);
    struct str plain = module_plain_path(arena, (struct str){dotted, name.len}), adapted = STR(".base_layer");
    size_t at = str_find(plain, adapted);
    if (at != STR_NOT_FOUND)
        plain = arena_concat(arena, str_slice(plain, 0, at), str_skip(plain, at + adapted.len));
    for (struct str rest = plain;
         is_among(str_pop_first(&rest), "model state_dict model_state_dict app params") && rest.len;)
        plain = rest;
    return plain;
}

/* Whether the digits count layers, experts, ranks or steps. Those of "fc1" and "ln_2" are a part of a word. */
static bool is_number(struct str before, struct str after)
{
    size_t end = before.len - str_ends_with(before, STR("_")), start = end;

    while (start && (before.data[start - 1] | 0x20) >= 'a' && (before.data[start - 1] | 0x20) <= 'z')
        start--;
    struct str word = str_slice(before, start, end);
    bool is_layer =
        is_among(word, "Block Layer") || str_ends_with(word, STR("block")) || str_ends_with(word, STR("layer"));
    if (after.len && after.data[0] != '.' && after.data[0] != '_')
        return false;
    return str_ends_with(before, STR("=")) ||
           ((!before.len || str_ends_with(before, STR("."))) && !str_starts_with(after, STR("_"))) ||
           is_among(word, "layers blocks expert experts rank shard step Pass") || is_layer ||
           (end == before.len && is_among(word, "weight bias"));
}

static void read_numbers(struct arena *arena, struct tensor_name *name, bool takes_first)
{
    char *family = arena_alloc(arena, name->plain.len);
    size_t len = 0;

    for (struct str rest = name->plain; rest.len;) {
        struct str before = str_slice(name->plain, 0, name->plain.len - rest.len), digits = scan_digits(&rest);
        uint64_t number;

        if (!digits.len) {
            family[len++] = rest.data[0];
            rest = str_skip(rest, 1);
        } else if (name->number_count + 1 < NAME_NUMBERS_MAX && str_to_u64(digits, &number) && number < UINT32_MAX &&
                   (takes_first ? !name->number_count && str_contains(rest, STR(".")) : is_number(before, rest))) {
            name->numbers[name->number_count++] = (uint32_t)number;
            family[len++] = '*';
        } else {
            memcpy(family + len, digits.data, digits.len);
            len += digits.len;
        }
    }
    name->family = (struct str){family, len};
}

static enum weight_role role_of(struct str word)
{
    static const char *const words[WEIGHT_ROLE_COUNT] = {
        [WEIGHT_QUERY] = "q q_proj wq query to_q attn_q",
        [WEIGHT_KEY] = "k k_proj wk key to_k attn_k",
        [WEIGHT_VALUE] = "v v_proj wv value to_v attn_v",
        [WEIGHT_GATE] = "gate gate_proj ffn_gate w1 wi_0",
        [WEIGHT_UP] = "up up_proj ffn_up w3 wi_1",
        [WEIGHT_OUTPUT] = "o o_proj wo out out_proj to_out attn_output linear_proj",
        [WEIGHT_ATTENTION_NORM] = ("input_layernorm attention_norm attn_norm ln_1 ln1 norm1 layer_norm1 attn_ln "
                                   "self_attn_layer_norm sa_layer_norm layernorm_before"),
        [WEIGHT_MLP_NORM] = ("post_attention_layernorm pre_mlp_layernorm ffn_norm mlp_norm ln_2 ln2 norm2 "
                             "layer_norm2 mlp_ln final_layer_norm output_layer_norm layernorm_after"),
        [WEIGHT_QUERY_NORM] = "q_norm q_layernorm query_norm attn_q_norm",
        [WEIGHT_KEY_NORM] = "k_norm k_layernorm key_norm attn_k_norm",
        [WEIGHT_POSITIONS] =
            "wpe position_embedding position_embeddings embed_positions pos_embed token_type_embeddings",
        [WEIGHT_EMBEDDING] = "embed embed_tokens wte word_embeddings tok_embeddings token_embd",
        [WEIGHT_HEAD] = "head lm_head output_layer unembed",
        [WEIGHT_QKV] = "qkv qkv_proj linear_qkv query_key_value c_attn in_proj wqkv Wqkv to_qkv attn_qkv W_pack",
        [WEIGHT_GATE_UP] = "gate_up gate_up_proj linear_fc1 dense_h_to_4h",
    };

    for (enum weight_role role = WEIGHT_UNKNOWN + 1; role < WEIGHT_ROLE_COUNT; role++)
        if (is_among(word, words[role]))
            return role;
    return WEIGHT_UNKNOWN;
}

/* `path` leads to the module that holds the tensor. */
static void read_role(struct tensor_name *name, struct str path)
{
    struct str module = str_pop_last(&path);

    name->role = role_of(module);
    name->qkv_order = is_among(module, "linear_qkv query_key_value")                       ? QKV_BY_GROUP
                      : is_among(module, "qkv qkv_proj c_attn in_proj Wqkv to_qkv W_pack") ? QKV_IN_A_ROW
                                                                                           : QKV_UNKNOWN;
    name->rotates_neighbours = is_among(module, "wq wk attn_q attn_k");
    /* BERT names both of a layer's norms alike. */
    if (is_among(module, "LayerNorm") && str_ends_with(path, STR("output")))
        name->role = str_ends_with(path, STR("attention.output")) ? WEIGHT_ATTENTION_NORM : WEIGHT_MLP_NORM;
    /* Transformer Engine keeps a norm in the linear layer that follows it. */
    enum weight_role owner = is_among(module, "layer_norm") ? role_of(str_pop_last(&path)) : WEIGHT_UNKNOWN;
    if (owner >= WEIGHT_QKV)
        name->role = owner == WEIGHT_QKV ? WEIGHT_ATTENTION_NORM : WEIGHT_MLP_NORM;
}

static enum tensor_use use_of(struct str plain, struct shape shape)
{
    struct str rest = plain, leaf = str_pop_last(&rest), first = str_segment(plain, 0);
    bool is_causal_mask = is_among(leaf, "bias") && is_among(str_pop_last(&rest), "attn attention") &&
                          shape.dims == 4 && shape.sizes[0] == 1 && shape.sizes[1] == 1 &&
                          shape.sizes[2] == shape.sizes[3];

    if (is_causal_mask ||
        is_among(
            leaf,
            "inv_freq freqs_cis cos_cached sin_cached num_batches_tracked position_ids masked_bias _extra_state") ||
        str_ends_with(plain, STR("rope.freqs")))
        return USE_DERIVED;
    if (is_among(leaf, "exp_avg exp_avg_sq max_exp_avg_sq momentum_buffer") || str_starts_with(first, STR("optim")) ||
        str_starts_with(plain, STR("opt.state.")) || str_contains(plain, STR("rng_state")) ||
        is_among(first, "opt_state rng lr_scheduler"))
        return USE_TRAINING;
    return USE_STORED;
}

static bool drop_suffix(struct str *text, struct str suffix)
{
    bool has = str_ends_with(*text, suffix);

    text->len -= has ? suffix.len : 0;
    return has;
}

void tensor_name_read(struct arena *arena, const struct found_tensor *found, struct saved_tensor *tensor)
{
    struct tensor_name *name = &tensor->name;

    name->plain = plain_name(arena, found->name);
    read_numbers(arena, name, false);
    name->layer = str_hash((struct str){(const char *)name->numbers, name->number_count * sizeof *name->numbers});
    name->is_copy = found->rank != NO_INDEX;
    if (name->is_copy)
        name->numbers[name->number_count++] = found->rank;

    struct str parent = name->family, leaf = str_pop_last(&parent), stem = name->family;
    str_pop_last(&parent);
    name->siblings = hash_with(str_hash(parent), leaf);
    drop_suffix(&stem, STR("*"));
    name->is_weight = drop_suffix(&stem, STR("weight")) || drop_suffix(&stem, STR("kernel")) ||
                      (is_among(leaf, "w") && drop_suffix(&stem, leaf));
    name->is_bias =
        !name->is_weight && (drop_suffix(&stem, STR("bias")) || (is_among(leaf, "b beta") && drop_suffix(&stem, leaf)));
    bool is_other_parameter = is_among(leaf, "embedding scale gamma") && drop_suffix(&stem, leaf);
    name->is_parameter = (name->is_weight || name->is_bias || is_other_parameter) && !str_contains(stem, STR("grad__"));
    name->owner = hash_with(hash_with(name->layer, stem), found->copy);
    if (!drop_suffix(&stem, STR(".")))
        drop_suffix(&stem, STR("_"));
    read_role(name, stem);
    tensor->use = found->origin == ORIGIN_ACTIVATIONS ? USE_STORED : use_of(name->plain, found->stored.shape);
    if (!name->number_count) {
        struct tensor_name numbered = *name;

        read_numbers(arena, &numbered, true);
        name->numbered = numbered.number_count ? arena_copy(arena, &numbered, sizeof numbered) : NULL;
    }
}

/* In lower case, with an underscore before and after each word: "_enc_dec_attention_". */
static void add_words(struct buffer *out, struct str name)
{
    buffer_add_char(out, '_');
    for (size_t i = 0; i < name.len; i++) {
        char letter = (char)(name.data[i] | 0x20);
        bool is_letter = letter >= 'a' && letter <= 'z';

        if (is_letter && letter != name.data[i] && i && name.data[i - 1] >= 'a' && name.data[i - 1] <= 'z')
            buffer_add_char(out, '_');
        buffer_add_char(out, (char)(is_letter ? letter : '_'));
    }
    buffer_add_char(out, '_');
}

static bool has_any(struct str words, const char *phrases)
{
    for (struct str rest = str_from(phrases); rest.len;)
        if (str_contains(words, scan_word(&rest)))
            return true;
    return false;
}

bool tensor_name_tells_progress(struct str plain)
{
    struct buffer words = {0};

    add_words(&words, plain);
    bool tells = !str_contains(plain, STR(".")) &&
                 has_any(buffer_str(&words), "_loss_ _epoch_ _step_ _iter_ _iteration_ _best_ _acc_ _accuracy_");
    buffer_free(&words);
    return tells;
}

struct name_opposites tensor_name_opposites(struct str family)
{
    /* A name with both, such as "crossattention.self" or "exp_avg_sq", means the second. */
    static const char *const opposites[][2] = {
        {"_self_", "_cross _enc_dec_ _encoder_attn_"},
        {"_encoder_ _enc_", "_decoder_ _dec_"},
        {"_attn_ _attention_", "_mlp_ _ffn_ _ffw_ _feedforward_ _feed_forward_"},
        {"_pre_", "_post_"},
        {"_mean_ _avg_ _mu_", "_var_ _variance_ _sq_ _nu_"},
        {"_lora_a_ _lora_down_", "_lora_b_ _lora_up_"},
    };
    struct name_opposites found = {0};
    struct buffer words = {0};

    add_words(&words, family);
    for (unsigned i = 0; i < ARRAY_LEN(opposites); i++) {
        if (has_any(buffer_str(&words), opposites[i][1]))
            found.second |= BIT(i);
        else if (has_any(buffer_str(&words), opposites[i][0]))
            found.first |= BIT(i);
    }
    buffer_free(&words);
    return found;
}
