"""The faults. A `source` is the public report whose mechanism a case reproduces; no code or wording comes from it."""

from sixth import controls as healthy

GITHUB = "https://github.com/"
LOSS = {"calls": "cross_entropy|__truediv__"}
CLIPPING = {"weights": True, "also": r"(Torch\.(_foreach|vector)_norm|Tensor\.(sqrt|reciprocal))\.\d+\.forward"}
# An unrecorded loss kernel first shows in the gradient that enters the output layer.
LOSS_KERNEL = r"Module\.lm_head\.\w+\.backward\.0|Functional\.linear\.21\.backward"

FAULTS = [
    healthy.TRAINER.broken(
        "label-count-not-passed-on",
        "The step's label count does not reach the loss, so the micro-batches' means are summed.",
        **LOSS,
        also=r"Functional\.cross_entropy\.\d+\.forward",
        source=GITHUB + "huggingface/transformers/pull/35438",
    ),
    healthy.TRAINER_AMP.broken(
        "end-token-masked",
        "The collator takes the end token for padding and removes its labels.",
        **LOSS,
        also=r"Functional\.pad\.0\.forward",
        source=GITHUB + "huggingface/transformers/issues/23530",
    ),
    healthy.EAGER.broken(
        "key-heads-tiled",
        "The shared key and value heads are repeated as a block, so queries meet another group's.",
        where="self_attn",
        calls="repeat|matmul",
        source=GITHUB + "ekzhang/jax-js/pull/180",
    ),
    healthy.PHI.broken(
        "rotary-base-defaulted",
        "The configured rotary base is ignored in favour of 10000.",
        where="rotary_emb",
        calls="__matmul__",
        source=GITHUB + "vllm-project/vllm/pull/9503",
    ),
    healthy.MPT.broken(
        "slopes-for-six-heads",
        "The position slopes follow the formula for a power of two, and the model has 6 heads.",
        also=r"Module\..*\.blocks\.0\.attn\.\w+\.forward\.0|(Torch\.pow\.0|Tensor\.__mul__\.1|Tensor\.__add__\.1)\.forward",
        source=GITHUB + "ml-explore/mlx/pull/3071",
    ),
    healthy.DEEPSEEK.broken(
        "routing-bias-in-weights",
        "The bias that should only choose the experts also enters their weights.",
        where=r"mlp\.gate",
        calls="gather",
        source=GITHUB + "huggingface/transformers/pull/39581",
    ),
    healthy.LOSS.broken(
        "loss-kernel-adds-z-term",
        "The kernel adds a z-loss of weight 0.0001 that is switched off.",
        backward=True,
        also=LOSS_KERNEL,
        source=GITHUB + "allenai/OLMo-core/pull/702",
    ),
    healthy.LOSS_AMP.broken(
        "loss-kernel-counts-padding",
        "The kernel's mean counts the ignored positions too.",
        backward=True,
        also=LOSS_KERNEL,
        source=GITHUB + "ROCm/TransformerEngine/pull/336",
    ),
    healthy.ACCUMULATED.broken(
        "clips-each-micro-batch",
        "The partial sums of the gradients are clipped after every micro-batch.",
        **CLIPPING,
        source=GITHUB + "facebookresearch/lingua/pull/59",
    ),
    healthy.DORA.broken(
        "magnitudes-frozen",
        "DoRA's magnitudes are not trained.",
        weights=True,
        also=r"Module\..*\.lora_magnitude_vector\.default\.\w+\.forward\.0",
        source=GITHUB + "meta-pytorch/torchtune/issues/2250",
    ),
    healthy.RECURRENT.broken(
        "state-holds-convolved-values",
        "The prefill leaves layer 1's convolution's outputs in the cache, in place of its inputs.",
        where=r"layers\.1\.mixer",
        calls="roll|sum",
        source=GITHUB + "state-spaces/mamba/pull/1027",
    ),
    healthy.DDP_CLIPPED.broken(
        "replicas-counted-in-norm",
        "The squared norm of the already reduced gradients is summed over the ranks.",
        weights=True,
        also=CLIPPING["also"] + r"|(Distributed\.all_reduce|Tensor\.__pow__)\.0\.forward",
        source=GITHUB + "modelscope/twinkle/pull/290",
    ),
    healthy.FSDP1.broken(
        "schedule-steps-for-each-rank",
        "The learning rate's schedule advances once for each rank.",
        weights=True,
        source=GITHUB + "huggingface/transformers/pull/24088",
    ),
    healthy.FSDP.broken(
        "priming-step-counted",
        "An empty step that allocates Adam's state stays in its count, which shrinks the first updates.",
        weights=True,
        source=GITHUB + "NVIDIA/Megatron-LM/pull/5976",
    ),
    healthy.FSDP_SIZES.broken(
        "optimizer-holds-gathered-weights",
        "A forward pass precedes the optimizer, which so gets the root's gathered copies and not its shards.",
        weights=True,
        source=GITHUB + "pytorch/pytorch/issues/149205",
    ),
    healthy.UNEVEN.broken(
        "remainder-layer-dropped",
        "3 layers are divided by 2 stages, and the last is left over.",
        {"stages": ((0,), (1,))},
        where="norm",
        calls="pow|mean",
        also=r"Module\.(norm|lm_head)\.\w+\.forward\.\d+",
        rank=1,
        source=GITHUB + "ml-explore/mlx-lm/issues/1688",
    ),
    healthy.STAGES_CLIPPED.broken(
        "stages-clip-alone",
        "Each stage clips by the norm of its own layers.",
        **CLIPPING,
        source=GITHUB + "pytorch/torchtitan/issues/596",
    ),
    healthy.MEGATRON_EP.broken(
        "expert-gradients-unscaled",
        "The experts' gradients are not divided by the number of ranks whose tokens they saw.",
        weights=True,
        also=r"Distributed\.all_reduce\.4\.forward",
        source=GITHUB + "databricks/megablocks/pull/20",
    ),
    healthy.MEGATRON_DP_TP.broken(
        "backward-reduces-twice",
        "The row-parallel layers also sum their output's gradient, which every rank already has whole.",
        where=r"layers\.2\.mlp\.linear_fc2",
        backward=True,
        also=r"Module\..*\.(linear_fc2|linear_proj)\.\w+\.backward\.0|Distributed\.all_reduce\.(1[13579]|21)\.forward",
        source=GITHUB + "tenstorrent/tt-metal/pull/31748",
    ),
    healthy.MEGATRON_TP.broken(
        "norm-gradients-reduced-again",
        "The norms' gradients, which are whole on every rank, are summed over the tensor-parallel ranks.",
        weights=True,
        also=r"Distributed\.all_reduce\.(1[89]|[23]\d)\.forward",
        source=GITHUB + "inclusionAI/AReno/pull/496",
    ),
    healthy.MEGATRON_SP.broken(
        "backward-gather-misordered",
        "The input that is gathered again for the weight's gradient comes in another order of tokens.",
        backward=True,
        also=r"Module\..*\.(output_layer|linear_fc1|linear_qkv)\.\w+\.(parameters_grad|backward)\.\d+"
        r"|Distributed\.all_gather_into_tensor\.([79]|1[13579])\.forward",
        source=GITHUB + "NVIDIA/TransformerEngine/issues/530",
    ),
    healthy.ELECTRA.broken(
        "segment-defaults-to-one", "Tokens without a segment get segment 1.", where="token_type_embeddings"
    ),
    healthy.OLMO.broken(
        "clamp-too-tight",
        "Layer 1 clamps its queries, keys and values at 1 and not at 1.5.",
        also=r"Tensor\.clamp_\.[345]\.forward",
    ),
    healthy.BART.broken(
        "cross-attention-sees-padding",
        "Decoder layer 1 attends to the encoder's padding.",
        where=r"layers\.1\.encoder_attn",
        calls="scaled_dot_product_attention",
    ),
    healthy.SWIN.broken(
        "shifted-windows-unmasked",
        "Patches that the shift wraps around attend to the opposite edge.",
        where=r"layers\.0\.blocks\.1\.attention\.self",
        calls="softmax",
        also=r"Module\..*\.layers\.0\.blocks\.1\.SwinLayer\.forward\.0",
    ),
    healthy.REGNET.broken(
        "colour-channels-reversed", "The images come as BGR.", where=r"embedder\.embedder\.convolution", calls="conv2d"
    ),
    healthy.SCALED.broken(
        "position-offset-short",
        "The table of positions is read with an offset of 1 and not 2.",
        where="embed_positions",
        calls="__add__|embedding",
    ),
    healthy.RECOMPUTED.broken(
        "keys-detached",
        "No gradient flows from layer 1's keys to their input.",
        where=r"layers\.1\.self_attn\.k_proj",
        backward=True,
        also=r"Module\..*\.layers\.1\.(self_attn\.k_proj\.\w+\.\w+|(self_attn\.)?\w+\.backward)\.\d+"
        r"|Functional\.linear\.8\.\w+|Tensor\.__add__\.7\.backward",
    ),
    healthy.ADAM.broken("adam-epsilon-too-large", "Adam's epsilon is 0.001.", weights=True),
    healthy.ACTIVATION.broken(
        "activation-backward-ungated",
        "In layer 1, the kernel's backward pass lets gradients through for negative inputs.",
        where=r"layers\.1\.mlp\.act_fn",
        backward=True,
    ),
    healthy.PACKED.broken(
        "packed-borders-late",
        "Each document's first token is counted to the document before.",
        where=r"layers\.0\.self_attn",
        calls="__mul__|scaled_dot_product_attention",
        also=r"(Torch\.diff|Tensor\.(cumsum|__matmul__))\.0\.forward|Module\.model\.rotary_emb\.\w+\.forward\.0",
    ),
    healthy.SERVED.broken(
        "adapter-dropout-in-serving",
        "The adapters' dropout stays in training mode.",
        where=r"lora_dropout\.default",
        calls="dropout",
    ),
    healthy.DECODED.broken(
        "cache-loses-first-tokens",
        "After the prefill, layer 2's cache lacks its first two tokens.",
        where=r"layers\.2\.self_attn",
        calls="cat|scaled_dot_product_attention",
    ),
    healthy.RESUMED.broken(
        "resume-mixes-up-moments",
        "Two weights of one shape get each other's moments from the checkpoint.",
        weights=True,
    ),
    healthy.RESUMED_FSDP.broken(
        "resume-skips-a-tensor", "One weight is missing from the checkpoint and keeps its initial value.", weights=True
    ),
    healthy.TRAINER_LORA.broken(
        "embedding-noise-left-on",
        "NEFTune's noise is added to the embeddings.",
        where=r"layers\.0\.input_layernorm",
        calls="pow",
        also=r"Module\..*\.embed_tokens\.\w+\.forward\.0|(Torch\.sqrt|Tensor\.(reciprocal|__mul__|__add__))\.0\.forward",
    ),
    healthy.DDP.broken(
        "weight-left-out-of-reduction", "One weight is on the list of those that DDP ignores.", weights=True
    ),
    healthy.DDP_SIZES.broken(
        "sampler-repeats-samples",
        "The last rank reads two of rank 0's samples in place of its own last two.",
        where="embed_tokens",
        calls="embedding",
        rank=3,
    ),
    healthy.DDP.broken(
        "head-redrawn-on-one-rank",
        "Rank 1 initialises the output layer again after the weights were broadcast.",
        weights=True,
        rank=1,
    ),
    healthy.DP_TP.broken(
        "value-shards-swapped",
        "The two tensor-parallel ranks load each other's value heads in layer 1.",
        where=r"layers\.1\.self_attn\.v_proj",
        calls="linear",
        also=r"Module\..*\.layers\.1\.self_attn\.\w+\.forward\.0|Functional\.scaled_dot_product_attention\.1\.forward",
    ),
    healthy.THREE_STAGES.broken(
        "stage-sends-bf16",
        "The first stage rounds what it sends to bf16.",
        where=r"layers\.1\.input_layernorm",
        calls="layer_norm",
        also=r"Module\.layers\.1\.\w+\.forward\.\d+|Module\.layers\.0\.\w+\.backward\.\d+",
    ),
    healthy.MEGATRON_PP.broken(
        "mask-shows-next-token",
        "The middle stage's causal mask lets each token see the next.",
        where="scale_mask_softmax",
        calls=r"masked_fill_?|softmax",
        rank=1,
    ),
]
