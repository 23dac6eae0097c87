/* method.h - the constants by which diagnose judges, and where each comes from.
 *
 *   derived  It follows from a number format, or from how independent errors add up.
 *   tuned    Chosen on the conformance folder's `faults` and the sets `first` and `second` of tests/bench/faults.
 *   retuned  Chosen later, also on the sets `third` to `sixth` and the conformance folder's `field`.
 *   mended   Chosen on the set `seventh`, after its blind score was taken.
 *   policy   A decision on what a match may leave open. It was checked against those sets, but not fitted to one.
 *   bound    It keeps the time linear, and ordinary dumps do not depend on it.
 *
 * The struct is defined here so that the compiler folds its members. What one operation does to an error is in
 * model/op_gain.c, and the error of two values is defined in measure/value_pair.c.
 */
#pragma once

#include <stdint.h>

/* These size arrays. */
enum {
    BACKGROUND_WINDOW = 24, /* tuned: the background error is the third largest among this many outputs. */
    RECENT_ESTIMATES = 6,   /* tuned: this many outputs stand in for the inputs of calls that were not recorded. */
    BIAS_NORMS_KEPT = 64,   /* bound */
};

struct method {
    double margin, margin_exact, margin_inherited, margin_detour, margin_received, margin_bias;
    double margin_conversion, margin_two_conversions;
    float margin_argument, angle_error_most, no_effect_share, quantised_8_bits, quantised_4_bits;
    float roundoff_least, roundoff_most, roundoff_coarse, roundoff_after_updates;
    double summing_kernel, summing_dumper, summing_weight, summing_weight_mean, coarse_terms_root, stall_most;
    double noise_in_statistics, jumps_in_statistics, one_factor_share, background_share_exact;
    double independent_jumps, independent_least, one_jump_most, few_elements, few_elements_coarse;
    double unseen_noise_likely, unseen_noise_most, unseen_noise_fading, recent_size_ratio;
    double gain_allowed, gain_hidden, gain_most, shrinkage_hidden, shrinkage_sibling;
    float flip_noise, flip_jump, near_miss, near_miss_close, mispaired_error, swap_error, swap_gain, healthy_error_most;
    uint32_t near_miss_reach, module_reach, uses_most, depth_most, operands_most, gradient_bin_octaves;
    uint32_t bias_calls, bias_elements;
    double cast_values_share, cast_products_share;
    float drift_per_update, drift_spread, drift_unseen, one_step_excess;
    double unrelated_error, unrelated_distance, moved_share;
    double margin_update, update_over_floor, update_matrices, outcome_excess;
    double gradient_bound_excess, one_part_excess, one_part_rest, padded_reach_most, gain_unseen_sum;
    double loss_scale_least, loss_scale_octaves, loss_scale_slack;
    double excess_weak, excess_strong, excess_outweighs, excess_regroups;
    float padded_loss_most, end_limit_32_bits, end_limit_16_bits, end_limit_8_bits;
    double missed_share, gradient_share_least;
    uint32_t tail_calls, stretch_calls;
    float roundoff_rows, token_distance, peak_over_noise, lead_cleared, flips_per_noise, flip_share_most, flip_spread;
    float kept_change_share, margin_vanished, lone_share, margin_kernel, margin_kernel_bias, kernel_bias_least;
    uint32_t kernel_bias_calls;
};

static const struct method method = {
    /* A threshold is a margin times a noise floor. */
    .margin = 6,                   /* tuned */
    .margin_exact = 5,             /* tuned: elements give a steadier measure than statistics do. */
    .margin_inherited = 3,         /* tuned: over the noise before the first cause, for "inherits an error". */
    .margin_detour = 3,            /* retuned: calls that undo each other leave a few roundings. */
    .margin_received = 6,          /* tuned: an error that arrives is the senders' up to this many times theirs. */
    .margin_bias = 6,              /* tuned: standard errors of the mean over one API's calls. */
    .margin_conversion = 1.2,      /* derived: a cast moves no element by more than one roundoff; 0.2 is slack. */
    .margin_two_conversions = 2.2, /* derived: the same where both sides were cast. */
    .margin_argument = 8,          /* tuned: a float argument may come from a tensor, and carry its noise. */

    .angle_error_most = 0.125F, /* policy: radians that the rounding of an angle may cost. */
    .no_effect_share = 0.25F,   /* policy: an error has no effect if the outcomes show less than this share of it. */

    /* What one call adds by its own rounding. */
    .quantised_8_bits =
        0x1p-6F, /* derived: a step of 1/127 of the largest element, which is some four times the usual one. */
    .quantised_4_bits = 0x1p-3F,        /* derived: the same with 16 levels for each block. */
    .roundoff_least = 0x1p-20F,         /* tuned: float32 kernels are right to a few units in the last place. */
    .roundoff_most = 0x1p-8F,           /* derived: bfloat16's. The noise of 8 bits goes only where their tensors go. */
    .roundoff_coarse = 0x1p-12F,        /* derived: dtypes above it have 16 bits or fewer. */
    .roundoff_after_updates = 0x1p-16F, /* retuned: Adam magnifies the rounding of small gradients. */
    .summing_kernel = 0x1p-25,          /* derived: half of float32's roundoff, times the root of the terms. */
    .summing_dumper = 0x1p-28,          /* tuned: the dumper's float32 norm, times the root of the elements. */
    .summing_weight = 0x1p-24,          /* derived: float32's roundoff, for the same where nothing else differs. */
    .summing_weight_mean = 16,          /* tuned: a mean loses this many times what a norm does. */
    .coarse_terms_root = 32,            /* tuned: kernels take longer sums in blocks. */
    .stall_most = 0.12,                 /* retuned: what a running sum in 16 bits can lose. */

    /* How much of the elements' noise the statistics show. */
    .noise_in_statistics = 0.35,    /* tuned: in an extreme or a mean. */
    .jumps_in_statistics = 0.7,     /* tuned: the same of elements that crossed a discontinuity. */
    .one_factor_share = 0.5,        /* tuned: the part that could pass for one factor on the whole tensor. */
    .background_share_exact = 0.33, /* tuned: with elements the inputs' errors are known, so less is guessed. */
    .independent_jumps = 1024,      /* tuned: like INDEPENDENT_ELEMENTS, but jumps are less correlated. */
    .independent_least = 4,         /* tuned: errors that still average out after any cancellation. */
    .one_jump_most = 10,            /* tuned: one jump in a small tensor, over the usual noise of jumps. */
    .few_elements = 1.6,            /* retuned: the mean of a small tensor is this much less sure, */
    .few_elements_coarse = 3.2,     /* retuned: and this much after a coarse sum over rows. */

    /* Predicted noise of several times the error seen would show, so it fades with each tensor that lacks it. */
    .unseen_noise_likely = 4,    /* tuned: from this many times on, */
    .unseen_noise_fading = 0.75, /* tuned: by this factor, */
    .unseen_noise_most = 16,     /* tuned: and to no more than this many times. */

    /* What stands in for calls that the dump does not show. */
    .recent_size_ratio = 4,    /* tuned: a recent output counts in full unless it is this many times smaller. */
    .gain_allowed = 1.5,       /* tuned: gains are rough, and the margin covers one this small. */
    .gain_hidden = 4.5,        /* tuned: of the calls between modules, in a dump of modules alone. */
    .gain_most = 1e9,          /* bound: keeps a division by a size of zero finite. */
    .shrinkage_hidden = 128,   /* retuned: scales shrink a gradient this much without any cancellation. */
    .shrinkage_sibling = 16,   /* tuned: the same against the other tensors of one call. */
    .gradient_bin_octaves = 3, /* tuned: gradients this near in size may have been added up. */
    .flip_noise = 0.05F,       /* tuned: what a changed selection leaves at least, */
    .flip_jump = 0.075F,       /* tuned: and the same for jumps. */
    .uses_most = 8,            /* bound: consumers of a tensor. */
    .depth_most = 32,          /* bound: modules around a call. */
    .operands_most = 16,       /* bound: tensors of a call. */

    /* Which call takes the blame. An excess is an error over its threshold. */
    .near_miss = 0.6F,        /* tuned: a call of this excess answers for what fails downstream of it, */
    .near_miss_close = 0.85F, /* tuned: and from here on even where no dataflow between the two is known, */
    .near_miss_reach = 16,    /* tuned: within this many calls. */
    .mispaired_error = 0.3F,  /* tuned: an input this far off may be another step of another formula. */
    .swap_error = 0.02F,      /* tuned: if both operands of a + b are this far off, b + a is tried, */
    .swap_gain = 4,           /* tuned: and kept if it fits this many times better. */
    .module_reach = 256,      /* bound: calls that are searched backwards inside one module. */
    .excess_weak = 1.5,       /* tuned: a finding below this gives way to a later one */
    .excess_strong = 6,       /* tuned: above this. */
    .excess_outweighs = 2,    /* tuned: of ranks at one moment, a higher one needs this many times the excess. */
    .excess_regroups = 4,     /* tuned: a call this many times worse than a weak first of its API is told apart. */

    /* Causes that show only over many calls. */
    .bias_calls = 6,                /* tuned: distinct results, at least. */
    .bias_elements = 64,            /* tuned: in each of them. */
    .cast_values_share = 0.2,       /* tuned: an unwanted cast takes in no more of the tensors, */
    .cast_products_share = 1.0 / 3, /* tuned: nor of the products. Mixed precision does. */

    /* Weights. */
    .drift_per_update = 0.015F, /* policy: what one update may do, over a typical matrix's largest element. */
    .drift_spread = 3,          /* policy: some weights drift this many times as far as the median one. */
    .drift_unseen = 4,          /* tuned: the elements' drift over what statistics show of it. */
    .one_step_excess = 2,       /* derived: an update below the dtype's step moves an element by one step. */
    .unrelated_error = 0.05,    /* policy: matrices further apart than this by their statistics, */
    .unrelated_distance = 0.25, /* policy: or by the distance that their means imply, share no checkpoint. */
    .moved_share = 0.1,         /* policy: if this many weights differ slightly, updates may have done it. */

    /* Updates. */
    .margin_update = 4, /* retuned: times the root of the gradients' error. */
    .update_over_floor =
        4, /* policy: a statistic shows an update if it moves this many times as far as rounding would. */
    .update_matrices = 4, /* policy: a median needs this many. */

    /* Folded batches. */
    .gradient_bound_excess =
        2,                  /* policy: the ranks' gradients cannot add up to within this factor of the golden one. */
    .one_part_excess = 1.2, /* policy: a fault in one part moves the extremes this many times as far as the Norm, */
    .one_part_rest = 0.25,  /* policy: and leaves the other parts' mean loss within this share of the error. */
    .padded_reach_most = 2, /* mended: how many times as far as the tokens' values those of padding may reach. */
    .gain_unseen_sum = 64,  /* mended: the cancellation in a sum over the batch of which a fold has only terms. */

    /* Loss scales. */
    .loss_scale_least = 8,    /* tuned: a smaller factor is more likely a wrong number of micro-batches. */
    .loss_scale_octaves = 7,  /* tuned: the same where only the first gradient's size tells the factor, */
    .loss_scale_slack = 0.05, /* tuned: which must then lie this many octaves from a power of two, at most. */

    /* What a match needs. */
    .end_limit_32_bits = 0.01F, /* policy: the error of the loss and of the median gradient. */
    .end_limit_16_bits = 0.05F, /* policy */
    .end_limit_8_bits = 0.25F,  /* policy */
    .outcome_excess = 1.5, /* policy: outcomes this many times over that limit diverge, even if no call stands out. */
    .padded_loss_most = 1e-4F,    /* policy: or one roundoff, where the loss is all that checks the forward pass. */
    .healthy_error_most = 0.05F,  /* retuned: a run for --noise has most results this near the golden run's. */
    .gradient_share_least = 0.01, /* policy: a gradient with less of the largest one's norm may be all noise. */
    .missed_share = 0.1,          /* policy: of the modules, or of the values, may go uncompared. */
    .tail_calls = 2,              /* policy: equivalent code may end with this many more modules or backward calls. */
    .stretch_calls = 16,          /* policy: this many unpaired calls in a row may be what one fused kernel does. */

    /* Recordings. Those that are tuned were chosen on the jobs of tests/torch. */
    .roundoff_rows = 0x1p-17F,  /* derived: what is lost by keeping a row sketch in 16 bits. */
    .token_distance = 0.15F,    /* tuned: two rows further apart than this are not one token. */
    .peak_over_noise = 2.5F,    /* tuned: the worst row's error over that of all rows. */
    .lead_cleared = 0.4F,       /* tuned: an op whose error is below this share of its threshold clears those before. */
    .flips_per_noise = 50,      /* tuned: the share of tokens whose selection rounding can change, over the noise, */
    .flip_share_most = 0.3F,    /* policy: up to this share. */
    .flip_spread = 0.25F,       /* tuned: how much of their error reaches the other tokens. */
    .kept_change_share = 0.25F, /* policy: the change of a buffer or an average may be off by this share of it. */
    .margin_vanished = 8, /* policy: an error was none if the next border shows this many times less than is due. */
    .lone_share = 0.25F,  /* policy: without gradients, this many golden tokens may lack a partner. */
    .margin_kernel = 12,  /* tuned: a kernel's own error, in roundoffs, */
    .margin_kernel_bias = 1.5F, /* tuned: and its bias in one call. */
    .kernel_bias_least = 0.35F, /* derived: half the bias of rounding toward zero, in roundoffs, */
    .kernel_bias_calls = 4,     /* tuned: as the median of at least this many calls. */
};
