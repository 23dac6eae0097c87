/* The op table: a row for each operation, or for several that treat their operands and errors alike.
 *
 * A name stands for all its spellings. Case and underscores do not count, and "Nd" stands for 1d, 2d and 3d. A name
 * that no row has is tried again without a prefix such as "npu_" or "linalg_" and a suffix such as "_ext" (call.c has
 * the lists). Last come the names with a star, for custom kernels and classes of modules, and there the first row wins.
 *
 * A row without `gain` passes errors on as they are. A gain raises thresholds, so a wrong one can hide a fault: where
 * no formula holds, leave the operation out. diagnose then says that it has no rule.
 */
#include "engine/model/op_gain.h"

const struct op op_module = {.names = ""};

/* No rule holds for these, though a name with a star would fit. */
const struct op op_unknown = {
    .names = "*backward* *_grad tanhshrink npu_moe_distribute_combine_add_rms_norm npu_attention_to_ffn "
             "npu_ffn_to_attention npu_dense_lightning_indexer_softmax_lse npu_quant_lightning_indexer"};

const struct op op_rows[] = {
    /* Memory that is not read, or not written yet. */
    {.names = "empty empty_strided empty_with_format empty_with_swapped_memory", .traits = OP_UNINITIALISED},
    {.names = "empty_like new_empty new_empty_strided", .traits = OP_UNINITIALISED, .unread = {0, "input"}},
    {.names = "resize resize_as _resize_output", .traits = OP_RESIZES, .unread = {0, "self"}},
    {.names = "narrow", .traits = OP_CUTS},
    {.names = "__setitem__", .traits = OP_WRITES_PART, .unread = {0, "self"}},
    {.names = "fill new_zeros new_ones new_full new_tensor zeros_like ones_like full_like one_ npu_alloc_float_status",
     .unread = {0, "input"}},
    {.names = "zero _foreach_zero", .unread = {0, "self"}, .unread_when = UNREAD_IN_PLACE},
    {.names = "copy _foreach_copy copy_memory",
     .traits = OP_MOVES,
     .unread = {0, "self"},
     .unread_when = UNREAD_IN_PLACE},
    {.names = "type_as", .unread = {1, "other"}},

    /* Views, copies and casts, which compute nothing. */
    {.names = "view view_as reshape reshape_as flatten unflatten ravel squeeze unsqueeze expand expand_as expand_dims "
              "broadcast broadcast_to broadcast_tensors atleast_Nd permute transpose t adjoint swapaxes swapdims "
              "moveaxis movedim as_strided alias detach contiguous _unsafe_view _reshape_alias real imag view_as_real "
              "complex conj conj_physical resolve_neg positive lift lift_fresh align_as align_to align_tensors "
              "meshgrid npu_confusion_transpose wait_tensor _wrap_tensor_autograd",
     .traits = OP_MOVES},
    {.names = "clone deepcopy to _to_copy cast float double half bfloat16 cfloat bool byte char short int long item "
              "numpy from_numpy pin_memory assign scalar_cast npu_dtype_cast npu_format_cast npu_prefetch",
     .traits = OP_MOVES},
    {.names = "_chunk_cat split_with_sizes_copy all_gather_copy_in", .traits = OP_MOVES},
    {.names = "cat concat concatenate stack hstack vstack dstack column_stack row_stack block_diag chunk unsafe_chunk "
              "split split_with_sizes unsafe_split unsafe_split_with_sizes tensor_split hsplit vsplit dsplit unbind "
              "unstack select slice strided_slice narrow_copy npu_indexing repeat repeat_elements tile flip fliplr "
              "flipud reverse roll rot90 pad constant_pad_nd reflection_padNd replication_padNd pixel_shuffle "
              "pixel_unshuffle channel_shuffle unfold unfold_copy im2col max_unpoolNd tril triu diag diagflat "
              "diag_embed diagonal diagonal_copy slice_backward select_backward diagonal_backward"},
    {.names = "where masked_fill masked_select masked_scatter index_fill index_copy index_put _unsafe_index_put put "
              "scatter scatter_nd scatter_update fill_diagonal slice_scatter select_scatter diagonal_scatter "
              "as_strided_scatter nan_to_num npu_masked_fill_range npu_scatter_nd_update npu_scatter_pa_cache "
              "npu_scatter_pa_kv_cache gather_pa_kv_cache npu_paged_cache_load _npu_reshape_and_cache "
              "npu_moe_init_routing npu_moe_init_routing_v2 npu_moe_token_permute "
              "npu_moe_token_permute_with_routing_map npu_moe_re_routing"},

    /* Constants, and results in integers, which diagnose compares exactly unless rounding can have changed them. */
    {.names = "zeros ones full eye arange range linspace logspace scalar_tensor scalar_to_tensor tril_indices "
              "triu_indices one_hot bartlett_window blackman_window hamming_window hann_window kaiser_window"},
    {.names = "eq ne lt le gt ge equal not_equal less less_equal greater greater_equal isclose allclose isin signbit "
              "all any nonzero nonzero_static argwhere count_nonzero bincount bucketize searchsorted unique "
              "unique_consecutive logical_and logical_or logical_xor logical_not __and__ __or__ __xor__ invert "
              "bitwise_and bitwise_or bitwise_xor bitwise_not __lshift__ __rshift__ bitwise_left_shift "
              "bitwise_right_shift gcd lcm _int_mm npu_moe_compute_expert_tokens npu_moe_update_expert "
              "npu_advance_step_flashattn npu_convert_weight_to_int4pack npu_trans_quant_param matmul_checksum "
              "npu_sign_bits_pack npu_sign_bits_unpack"},
    {.names = "isnan isinf isfinite isneginf isposinf isreal is_floating_point is_complex is_signed is_tensor "
              "is_same_size is_pinned numel nelement size shape stride npu_get_float_status npu_clear_float_status "
              "_assert_async erase_stream get_device_limit set_device_limit get_stream_limit set_stream_limit "
              "reset_stream_limit save_npugraph_tensor _npu_paged_attention_v2_get_workspace "
              "_npu_multi_head_latent_attention_get_workspace",
     .traits = OP_EXACT},

    /* Arithmetic that does not enlarge a relative error: norms, averages of neighbours, rotations, changes of scale. */
    {.names = "neg negative copysign deg2rad rad2deg ldexp hypot atan arctan asinh arcsinh norm vector_norm "
              "matrix_norm frobenius_norm norm_except_dim _foreach_norm _weight_norm lp_poolNd nll_loss nll_lossNd "
              "soft_margin_loss multilabel_soft_margin_loss renorm clip_by_norm clip_by_global_norm "
              "_foreach_reciprocal interpolate upsample upsample_nearest upsample_nearestNd upsample_bilinear "
              "upsample_bilinearNd upsample_bicubicNd npu_roi_align npu_ps_roi_pooling fft_fft fft_fft2 fft_fftn "
              "fft_ifft fft_ifft2 fft_ifftn fft_rfft fft_rfft2 fft_rfftn fft_irfft fft_irfft2 fft_irfftn fft_fftshift "
              "fft_ifftshift _fft_c2c _fft_r2c _fft_c2r rotary_position_embedding npu_rotary_mul _npu_rotary_embedding "
              "npu_apply_rotary_pos_emb npu_interleave_rope npu_mrope npu_anti_quant"},
    /* These can cancel, but their first two tensors do not tell by how much, so nothing is granted for it. */
    {.names = "addcmul addn accumulate_n cross scatter_reduce index_reduce fold col2im _foreach_mul _foreach_div "
              "_foreach_neg _foreach_lerp _foreach_addcmul _amp_foreach_non_finite_check_and_unscale "
              "npu_moe_token_unpermute npu_moe_finalize_routing npu_moe_finalize_routing_v2 npu_stride_add "
              "npu_quant_all_reduce npu_quant_reduce_scatter quant_matmul npu_weight_quant_batchmatmul "
              "npu_transpose_quant_batchmatmul npu_dual_level_quant_matmul npu_quant_matmul_reduce_sum "
              "npu_add_quant_matmul npu_add_quant_gmm npu_all_gather_quant_mm npu_quant_mm_reduce_scatter "
              "npu_quant_matmul_all_to_all npu_all_to_all_quant_matmul npu_quant_gmm npu_quant_gmm_v2 "
              "npu_quant_gmm_alltoallv npu_alltoallv_quant_gmm npu_grouped_matmul_finalize_routing"},

    /* Attention. The first two tensors are the query and the key. */
    {.names = "scaled_dot_product_attention *attention* *attn*", .gain = gain_of_attention, .traits = OP_ATTENDS},
    {.names = "npu_fusion_attention npu_fusion_attention_v2 npu_fusion_attention_v3",
     .gain = gain_of_attention,
     .traits = OP_ATTENDS | OP_RETURNS_SEED},
    {.names = "_scaled_dot_product_flash_attention_backward _scaled_dot_product_flash_attention_for_cpu_backward "
              "_scaled_dot_product_efficient_attention_backward _scaled_dot_product_cudnn_attention_backward "
              "_flash_attention_backward _efficient_attention_backward",
     .gain = gain_of_attention,
     .traits = OP_GRADIENT},

    /* Kernels of several steps, or of quantised operands, whose sizes say nothing. */
    {.names =
         "lstm* gru* rnn* *scan* _cudnn_rnn mkldnn_rnn_layer _thnn_fused_lstm_cell _addmm_activation "
         "batch_norm_gather_stats batch_norm_gather_stats_with_counts npu_ffn npu_recurrent_gated_delta_rule "
         "npu_fused_causal_conv1d npu_deformable_conv2d npu_quant_matmul_gelu npu_grouped_matmul_add "
         "npu_matmul_add_fp32 npu_groupmatmul_add_fp32 npu_add_rms_norm npu_add_rms_norm_v2 "
         "npu_mm_all_reduce_add_rms_norm npu_kv_rmsnorm_rope_cache npu_mla_prolog npu_mla_prolog_v2 npu_mla_prolog_v3 "
         "npu_mla_preprocess npu_mhc_pre npu_mhc_post npu_attention_update npu_ring_attention_update "
         "npu_quant_fusion_attention npu_kv_quant_sparse_flash_attention npu_multi_head_latent_attention npu_ring_mla",
     .gain = gain_of_fused},

    /* Random numbers. */
    {.names = "dropout *dropout*", .traits = OP_DROPOUT | OP_LINEAR},
    {.names = "native_dropout_backward", .traits = OP_LINEAR},
    {.names = "npu_dropout_with_add_softmax npu_dropout_add_layer_norm", .gain = gain_of_fused, .traits = OP_DROPOUT},
    {.names = "rand randn randint randperm multinomial poisson binomial gumbel_softmax standard_normal "
              "npu_random_choice_with_mask rand*",
     .traits = OP_RANDOM},
    {.names = "rand_like randn_like randint_like", .traits = OP_RANDOM, .unread = {0, "input"}},
    {.names = "bernoulli exponential normal log_normal random uniform cauchy geometric npu_sim_exponential",
     .traits = OP_RANDOM,
     .unread = {0, "self"},
     .unread_when = UNREAD_IN_PLACE},

    /* Probabilities and losses. */
    {.names = "logsumexp kl_div bce_with_logits *cross_entropy* *log_softmax*",
     .gain = gain_of_loss,
     .traits = OP_LOSS},
    {.names = "_log_softmax_backward_data", .gain = gain_of_loss, .traits = OP_GRADIENT},
    {.names = "softmax softmin *softmax*", .gain = gain_of_softmax, .traits = OP_SOFTMAX},
    {.names = "npu_moe_gating_top_k_softmax", .gain = gain_of_softmax, .traits = OP_SELECTS},
    {.names = "_softmax_backward_data npu_scaled_masked_softmax_backward",
     .gain = gain_of_softmax,
     .traits = OP_GRADIENT},

    /* Spreads and distances. */
    {.names = "var std var_mean std_mean mse_loss smooth_l1_loss huber_loss cdist pdist pairwise_distance dist "
              "_euclidean_dist diff batch_norm_stats batch_norm_update_stats",
     .gain = gain_of_spread},

    /* Backward kernels that only spread or gather a gradient. */
    {.names = "nll_loss_backward nll_lossNd_backward avg_poolNd_backward _adaptive_avg_poolNd_backward "
              "upsample_nearestNd_backward upsample_bilinearNd_backward reflection_padNd_backward "
              "replication_padNd_backward unfold_backward npu_dtype_cast_backward npu_rotary_mul_backward",
     .traits = OP_GRADIENT},

    /* Normalisation. */
    {.names = "normalize local_response_norm lrn npu_normalize_batch *layer_norm* *batch_norm* *group_norm* "
              "*instance_norm* *rms_norm*",
     .gain = gain_of_normalisation,
     .traits = OP_NORMALISES | OP_TAKES_WEIGHT},
    {.names = "layer_norm_backward batch_norm_backward batch_norm_backward_elemt group_norm_backward "
              "rms_norm_backward _fused_rms_norm_backward",
     .gain = gain_of_normalisation,
     .traits = OP_GRADIENT},

    /* Products. */
    {.names = "mul muls multiply", .gain = gain_of_product, .traits = OP_MULTIPLIES | OP_COMMUTES},
    {.names = "outer ger kron", .gain = gain_of_product, .traits = OP_MULTIPLIES},
    {.names = "linear dense matmul mm bmm mv dot vdot vecdot inner einsum tensordot batch_dot bilinear "
              "cosine_similarity npu_bmmV2 npu_gmm npu_gmm_v2 *matmul*",
     .gain = gain_of_product,
     .traits = OP_PRODUCT | OP_TAKES_WEIGHT},
    {.names = "npu_grouped_matmul",
     .gain = gain_of_product,
     .traits = OP_PRODUCT | OP_TAKES_WEIGHT,
     .group_sizes = {BY_KEYWORD_ONLY, "group_list"}},
    {.names = "addmm addbmm baddbmm addmv",
     .gain = gain_of_product,
     .traits = OP_PRODUCT | OP_TAKES_WEIGHT,
     .first_factor = 1,
     .unread = {0, "input"},
     .unread_when = UNREAD_IF_BETA_0},
    {.names = "addr", .unread = {0, "input"}, .unread_when = UNREAD_IF_BETA_0},
    /* Other ranks add to these results, so a result's size does not follow from this rank's factors. */
    {.names = "npu_mm_all_reduce_base npu_mm_reduce_scatter_base npu_all_gather_base_mm npu_all_to_all_matmul "
              "npu_matmul_all_to_all npu_alltoallv_gmm npu_gmm_alltoallv npu_grouped_mat_mul_all_reduce",
     .gain = gain_of_product,
     .traits = OP_TAKES_WEIGHT},
    {.names = "matmul_backward", .gain = gain_of_product, .traits = OP_GRADIENT},
    {.names = "convNd conv_transposeNd convNd_transpose convolution convolution_transpose",
     .gain = gain_of_product,
     .traits = OP_PRODUCT | OP_CONVOLVES | OP_TAKES_WEIGHT},
    {.names = "convolution_backward", .gain = gain_of_product, .traits = OP_GRADIENT | OP_CONVOLVES},

    /* Sums and lookups. */
    {.names = "add", .gain = gain_of_addition, .traits = OP_ADDS | OP_LINEAR | OP_COMMUTES},
    {.names = "sub subtract lerp bias_add assign_add assign_sub index_add scatter_add _foreach_add _foreach_sub",
     .gain = gain_of_addition,
     .traits = OP_ADDS | OP_LINEAR},
    {.names = "sum nansum reduce_sum sum_to_size trace", .gain = gain_of_sum, .traits = OP_LINEAR},
    {.names = "cumsum", .gain = gain_of_running_sum, .traits = OP_LINEAR},
    {.names = "mean nanmean reduce_mean *avg_pool*", .gain = gain_of_mean, .traits = OP_LINEAR},
    {.names = "embedding embedding_bag _embedding_bag_forward_only index_select gather gather_d gather_elements "
              "gather_nd take take_along_dim __getitem__ repeat_interleave npu_gather_sparse_index",
     .gain = gain_of_lookup,
     .traits = OP_TAKES_WEIGHT},
    {.names = "index _unsafe_index", .gain = gain_of_lookup},
    {.names = "embedding_backward embedding_dense_backward", .gain = gain_of_lookup, .traits = OP_GRADIENT},

    /* Functions of each element. */
    {.names = "div divide true_divide real_div", .gain = gain_of_division, .traits = OP_DIVIDES},
    {.names = "reciprocal", .gain = gain_of_reciprocal},
    {.names = "pow square float_power", .gain = gain_of_power},
    {.names = "sqrt _foreach_sqrt", .gain = gain_of_root},
    {.names = "rsqrt", .gain = gain_of_inverse_root},
    {.names = "exp exp2 expm1 sinh cosh cumprod prod", .gain = gain_of_exponential},
    {.names = "log log2 log10 log1p logit", .gain = gain_of_logarithm},
    {.names = "asin arcsin acos arccos", .gain = gain_of_arcsine},
    {.names = "sin cos tan polar", .gain = gain_of_periodic, .traits = OP_PERIODIC},
    {.names = "tanh sigmoid erf softsign expit", .gain = gain_of_saturation},
    {.names = "tanh_backward sigmoid_backward", .gain = gain_of_saturation, .traits = OP_GRADIENT},
    {.names = "relu relu6 selu abs absolute clamp clamp_min clamp_max clip clip_by_value threshold maximum minimum "
              "fmax fmin amax amin aminmax _foreach_maximum _foreach_minimum _prelu_kernel rrelu_with_noise l1_loss "
              "hinge_embedding_loss margin_ranking_loss multi_margin_loss multilabel_margin_loss triplet_margin_loss "
              "triplet_margin_with_distance_loss npu_clipped_swiglu *relu *relu6 hard* *max_pool* *shrink grid_sample*",
     .gain = gain_of_kink},
    {.names = "threshold_backward leaky_relu_backward hardtanh_backward hardsigmoid_backward hardswish_backward "
              "hardshrink_backward softshrink_backward _prelu_kernel_backward max_poolNd_with_indices_backward "
              "adaptive_max_poolNd_backward",
     .gain = gain_of_kink,
     .traits = OP_GRADIENT},

    /* Rounding, quantisation, and Adam's step, whose size does not depend on that of the gradient. */
    {.names = "sign sgn _foreach_sign round floor ceil trunc fix frac floor_div floor_divide truncate_div fmod mod "
              "floor_mod truncate_mod remainder heaviside angle atan2 arctan2 npu_rms_norm_quant "
              "npu_rms_norm_dynamic_quant npu_rms_norm_dynamic_mx_quant npu_add_rms_norm_quant "
              "npu_add_rms_norm_dynamic_quant npu_add_rms_norm_dynamic_mx_quant npu_grouped_matmul_swiglu_quant_v2 "
              "*addcdiv *quant* *adam*",
     .gain = gain_of_step},
    {.names = "npu_dequant_swiglu_quant", .gain = gain_of_step, .group_sizes = {BY_KEYWORD_ONLY, "group_index"}},

    /* Smooth activations. They come after quantisation, which a fused kernel may end with. */
    {.names = "gelu", .gain = gain_of_smooth, .mode = {1, "approximate"}},
    {.names = "GELUActivation", .gain = gain_of_smooth, .formula = "the exact GELU"},
    {.names = "GELUTanh PytorchGELUTanh NewGELUActivation FastGELUActivation AccurateGELUActivation BloomGelu",
     .gain = gain_of_smooth,
     .formula = "GELU's tanh form"},
    {.names = "QuickGELUActivation", .gain = gain_of_smooth, .formula = "GELU's sigmoid form"},
    {.names = "silu swish mish elu celu softplus log_sigmoid *gelu* *glu", .gain = gain_of_smooth},
    {.names = "silu_backward gelu_backward mish_backward elu_backward softplus_backward log_sigmoid_backward "
              "glu_backward npu_swiglu_backward",
     .gain = gain_of_smooth,
     .traits = OP_GRADIENT},

    /* Picks by size, and linear algebra. */
    {.names =
         "sort msort argsort argmax argmin max min cummax cummin median nanmedian quantile nanquantile kthvalue mode "
         "npu_sort_v2 npu_lightning_indexer npu_nms_v4 npu_nms_with_mask npu_nms_rotated npu_batch_nms *topk*",
     .gain = gain_of_selection,
     .traits = OP_SELECTS},
    {.names = "inv inverse pinv pinverse solve solve_triangular triangular_solve tensorsolve matrix_solve lstsq lu "
              "lu_factor lu_solve ldl_factor ldl_solve cholesky cholesky_solve cholesky_inverse qr geqrf svd svdvals "
              "eig eigh eigvals eigvalsh symeig det logdet slogdet ctc_loss",
     .gain = gain_of_solver},
    {0},
};

const struct op op_distributed_rows[] = {
    {.names = "send send_object_list", .exchange = EXCHANGE_SEND},
    {.names = "isend", .exchange = EXCHANGE_SEND, .traits = OP_ASYNC},
    {.names = "recv recv_object_list", .exchange = EXCHANGE_RECEIVE, .unread = {0, "tensor"}},
    {.names = "irecv", .exchange = EXCHANGE_RECEIVE, .traits = OP_ASYNC, .unread = {0, "tensor"}},
    {.names = "batch_isend_irecv", .exchange = EXCHANGE_BATCH},
    {.names = "broadcast broadcast_object_list",
     .exchange = EXCHANGE_BROADCAST,
     .unread = {0, "tensor"},
     .unread_when = UNREAD_IF_REPLACED},
    {.names = "scatter scatter_object_list", .exchange = EXCHANGE_SCATTER, .unread = {0, "tensor"}},
    {.names = "scatter_tensor", .exchange = EXCHANGE_SCATTER},
    {.names = "gather gather_object", .exchange = EXCHANGE_GATHER, .unread = {1, "gather_list"}},
    {.names = "gather_into_tensor", .exchange = EXCHANGE_GATHER},
    {.names = "reduce", .exchange = EXCHANGE_REDUCE},
    {.names = "all_reduce *all_reduce*",
     .gain = gain_of_all_reduce,
     .exchange = EXCHANGE_ALL_REDUCE,
     .reduced = {0, "tensor"}},
    {.names = "all_gather_into_tensor _all_gather_base",
     .exchange = EXCHANGE_ALL_GATHER,
     .unread = {0, "output_tensor"},
     .unread_when = UNREAD_IF_BUFFER},
    {.names = "all_gather *all_gather*",
     .exchange = EXCHANGE_ALL_GATHER,
     .unread = {0, "tensor_list"},
     .unread_when = UNREAD_IF_BUFFER},
    {.names = "reduce_scatter_tensor _reduce_scatter_base",
     .exchange = EXCHANGE_REDUCE_SCATTER,
     .unread = {0, "output"},
     .unread_when = UNREAD_IF_BUFFER,
     .reduced = {1, "input"}},
    {.names = "reduce_scatter *reduce_scatter*",
     .exchange = EXCHANGE_REDUCE_SCATTER,
     .unread = {0, "output"},
     .unread_when = UNREAD_IF_BUFFER},
    {.names = "all_to_all_single",
     .exchange = EXCHANGE_ALL_TO_ALL,
     .unread = {0, "output"},
     .unread_when = UNREAD_IF_BUFFER},
    {.names = "all_to_all",
     .exchange = EXCHANGE_ALL_TO_ALL,
     .unread = {0, "output_tensor_list"},
     .unread_when = UNREAD_IF_BUFFER},
    {.names = "all_to_all_with_output_shape all_to_all_single_with_output_shape *all_to_all*",
     .exchange = EXCHANGE_ALL_TO_ALL},
    /* Of any other, it is only known that every member may receive from every other. */
    {.names = "*send* *recv* *broadcast* *reduce* *gather* *scatter*", .exchange = EXCHANGE_ALL_TO_ALL},
    {0},
};

const struct op_list op_lists[] = {
    {LISTED_UNJUDGED, "*.numpy *.to *.__setitem__ *.empty *.empty_like *.empty_strided *.empty_with_format *.new_empty "
                      "*.new_empty_strided"},
    {LISTED_INPUTS_UNJUDGED, "*._reduce_scatter_base *._all_gather_base *.all_to_all_single *.batch_isend_irecv"},
    {LISTED_NONDETERMINISTIC, "*.conv2d *.conv3d *.matmul *.nll_loss *.layer_norm *.lstm"},
    {LISTED_NO_ORIGIN, "*Torch.empty* *Torch.fill*"},
    {LISTED_MATMUL, "*matmul*"},
    {LISTED_BUFFER,
     "Torch.empty Torch.empty_like Torch.empty_strided Tensor.masked_fill_ Distributed.all_gather "
     "Distributed.all_gather_into_tensor Distributed._reduce_scatter_base Distributed.reduce_scatter_tensor"},
    {LISTED_NAMED_BUFFER, "Distributed.recv Distributed.reduce_scatter"},
    {0},
};
