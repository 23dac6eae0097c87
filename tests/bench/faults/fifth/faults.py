"""The faults. A `source` is the public report whose mechanism a case reproduces; no code or wording comes from it."""

from fifth import controls as healthy

GITHUB = "https://github.com/"
TOKENS = {"where": "embed_tokens", "calls": "embedding"}
LOSS = {"calls": "cross_entropy|__truediv__"}
CLIPPING = {"weights": True, "calls": r"\w*norm|stack|clamp|reciprocal|__rtruediv__|mul_|_foreach_mul_"}

FAULTS = [
    healthy.DDP.broken(
        "ddp-syncs-first-micro-batch",
        "The gradients are reduced after the first micro-batch and not after the last.",
        weights=True,
        source=GITHUB + "modelscope/FunASR/pull/3472",
    ),
    healthy.FSDP.broken(
        "fsdp-clips-by-local-norm",
        "Each rank clips by the norm of its own shards.",
        **CLIPPING,
        source=GITHUB + "areal-project/AReaL/issues/312",
    ),
    healthy.FSDP_MIXED.broken(
        "fsdp-embeddings-untied",
        "The output layer has its own copy of the embeddings, so each gets only a part of the gradient.",
        where="embed_tokens|lm_head",
        calls="parameters_grad",
        backward=True,
        weights=True,
        source=GITHUB + "verl-project/verl/issues/7834",
    ),
    healthy.HYBRID.broken(
        "fsdp-frequencies-lost",
        "Only rank 0 fills the rotary frequencies; the others keep zeros.",
        where="rotary_emb",
        calls="__matmul__",
        source=GITHUB + "NovaSky-AI/SkyRL/issues/1709",
    ),
    healthy.TP.broken(
        "row-bias-on-every-rank",
        "Each rank adds the whole bias before the sum.",
        where="c_proj",
        calls="linear",
        source=GITHUB + "Wenyueh/MinivLLM/issues/80",
    ),
    healthy.TP.broken(
        "row-bias-gradient-halved",
        "Each rank adds half of the bias before the sum, and the division halves the bias's gradient too.",
        where="o_proj",
        calls="parameters_grad|__truediv__",
        backward=True,
        also=r"Module\..*\.o_proj\.Linear\.forward\.0|Tensor\.__truediv__\.[01]\.forward",
        source=GITHUB + "pytorch/torchtitan/pull/4332",
    ),
    healthy.DP_TP.broken(
        "loss-scaled-by-world-size",
        "The loss is scaled by the number of all ranks, where the reduction averages over the data-parallel ones.",
        **LOSS,
        also=r"Functional\.cross_entropy\.0\.\w+",
        source=GITHUB + "meta-pytorch/torchtune/issues/2420",
    ),
    healthy.GPIPE.broken(
        "pipeline-rescales-each-round",
        "The schedule divides the accumulated gradients after every round, so the first round's are divided twice.",
        calls="div_",
        weights=True,
        source=GITHUB + "pytorch/torchtitan/pull/1732",
    ),
    healthy.ONE_F_ONE_B.broken(
        "pipeline-loss-not-normalised",
        "The last stage sends back the gradient of the tokens' sum and not of their mean.",
        **LOSS,
        rank=1,
        source=GITHUB + "pytorch/torchtitan/issues/2972",
    ),
    healthy.MEGATRON_TP.broken(
        "head-norms-unsynced",
        "The gradients of the query and key norms are not summed over the tensor-parallel ranks.",
        weights=True,
        also=r"Module\..*\.[qk]_layernorm\.\w+\.parameters_grad\.\d+",
        source=GITHUB + "NVIDIA-NeMo/RL/issues/3716",
    ),
    healthy.TRAINER.broken(
        "trainer-decays-norms",
        "Weight decay also shrinks the norms and the biases.",
        weights=True,
        source=GITHUB + "ServiceNow/Fast-LLM/issues/542",
    ),
    healthy.RESUMED.broken(
        "resume-restarts-warm-up",
        "The learning rate's schedule is not restored.",
        weights=True,
        source=GITHUB + "lightly-ai/lightly-train/pull/301",
    ),
    healthy.ADAPTED.broken(
        "checkpoint-starves-adapters",
        "No input of a checkpointed layer needs a gradient, so the adapters get none.",
        weights=True,
        also=r"Module\..*\.(embed_tokens\.\w+|layers\.\d\.\w+DecoderLayer)\.forward\.0|.*\.lm_head\.\w+\.backward\.0",
        source=GITHUB + "locuslab/open-unlearning/issues/178",
    ),
    healthy.ADAPTED.broken(
        "recomputed-with-other-adapter",
        "Another adapter is active by the time that the layers are recomputed.",
        where="q_proj|v_proj|down_proj",
        calls="__add__|__mul__",
        also=r"Module\..*\.lora_\w+\.extra1\.\w+\.forward\.0",
        source=GITHUB + "huggingface/peft/issues/2832",
    ),
    healthy.SCALED.broken(
        "clip-before-unscale",
        "The gradients are clipped while they still carry the loss scale.",
        **CLIPPING,
        source=GITHUB + "rwth-i6/returnn/pull/1595",
    ),
    healthy.GEMMA2.broken(
        "sdpa-drops-soft-cap",
        "The fused attention ignores the cap on the scores, as the installed transformers does.",
        {"attention": "sdpa"},
        where="self_attn",
        calls="scaled_dot_product_attention",
        source=GITHUB + "vllm-project/vllm-metal/issues/665",
    ),
    healthy.OLMOE.broken(
        "routing-renormalised",
        "The chosen experts' weights are made to sum to 1, which this model does not do.",
        where="mlp",
        calls="sum",
        source=GITHUB + "lablup/mlxcel/pull/391",
    ),
    healthy.PACKED.broken(
        "packed-labels-cross-documents",
        "A document's last token is trained to predict the next document's first.",
        **LOSS,
        source=GITHUB + "pytorch/torchtitan/pull/4075",
    ),
    healthy.CHUNKED.broken(
        "chunk-mask-top-left",
        "Later chunks use is_causal, which lines the queries up with the first keys and not the last.",
        where="self_attn",
        calls="scaled_dot_product_attention",
        source=GITHUB + "pytorch/executorch/pull/21749",
    ),
    healthy.LOSS_KERNEL.broken(
        "loss-kernel-scalar-gradient",
        "The kernel's backward pass gives every token the first token's weight.",
        backward=True,
        also=r"Module\.lm_head\.\w+\.(backward|parameters_grad)\.0|Functional\.linear\.14\.backward",
        source=GITHUB + "linkedin/Liger-Kernel/pull/1298",
    ),
    healthy.DDP_SIZES.broken("ranks-read-one-shard", "Every rank reads rank 0's samples.", **TOKENS),
    healthy.DP_TP.broken(
        "tensor-peers-read-other-data", "The batch is split along the tensor-parallel dimension.", **TOKENS
    ),
    healthy.TP_GATHERED.broken(
        "fused-projection-split-in-halves",
        "The fused gate and up projection is split as one matrix, so one rank has the gate and the other the rest.",
        where="mlp",
        calls="silu",
        also=r"Module\..*\.gate_up_proj\.\w+\.forward\.0|Functional\.linear\.[26]\.forward",
        source=GITHUB + "NVIDIA-NeMo/Automodel/pull/1324",
    ),
    healthy.SP.broken(
        "scatter-averages",
        "One reduce-scatter averages the partial results and does not sum them.",
        also=r"Module\..*\.layers\.1\.self_attn(\.o_proj)?\.\w+\.forward\.0|Functional\.linear\.10\.forward",
    ),
    healthy.ONE_F_ONE_B.broken(
        "stage-loads-first-layer", "Stage 1 loads its layer's weights by the local number.", weights=True, rank=1
    ),
    healthy.ONE_F_ONE_B.broken(
        "pipeline-labels-out-of-order", "Each micro-batch gets the labels of the one before.", **LOSS, rank=1
    ),
    healthy.MEGATRON_PP.broken(
        "tied-stages-unsynced",
        "The first and last stage do not sum the gradients of their tied embeddings.",
        weights=True,
        also=r"Module\..*\.(word_embeddings|output_layer)\.\w+\.parameters_grad\.\d+",
    ),
    healthy.MEGATRON_DP_TP.broken(
        "vocabulary-range-off-by-one",
        "Rank 1's part of the vocabulary starts one token early.",
        where="word_embeddings",
        calls="__lt__|__ge__|__sub__|__getitem__|embedding",
        rank=1,
    ),
    healthy.MEGATRON_SP.broken(
        "gate-and-up-swapped",
        "Layer 1's fused projection was loaded with its halves swapped.",
        where=r"layers\.1\.mlp",
        calls="silu",
        also=r"Module\..*\.layers\.1\.mlp\.linear_fc1\.\w+\.forward\.0|Torch\.matmul\.6\.forward",
    ),
    healthy.MEGATRON_EP.broken(
        "experts-loaded-by-local-index", "Rank 1 loads the weights of rank 0's experts.", weights=True, rank=1
    ),
    healthy.TRAINER_AMP.broken(
        "trainer-smooths-labels",
        "Label smoothing is left on.",
        {"label_smoothing": 0.1},
        calls="log_softmax|gather|sum|__truediv__|__rmul__|__mul__|__add__",
    ),
    healthy.RESUMED_DDP.broken("resume-rereads-data", "After the resume, the data starts from the top.", **TOKENS),
    healthy.SERVED.broken(
        "adapter-applied-twice",
        "One adapter is merged into its weight and still applied.",
        weights=True,
    ),
    healthy.FOREACH.broken(
        "decay-coupled", "Adam with an L2 term takes the place of AdamW.", calls="add|lerp_", weights=True
    ),
    healthy.DECODED.broken(
        "cache-rows-swapped",
        "Two sequences change places in layer 1's cache during decoding.",
        where=r"layers\.1\.self_attn",
        calls="scaled_dot_product_attention",
        also=r"Tensor\.index_select\.\d+\.forward",
    ),
    healthy.NORM_KERNEL.broken(
        "norm-kernel-short-backward",
        "In layer 0, the kernel's backward pass takes the norm's scale for a constant.",
        where=r"layers\.0\.\w+_layernorm",
        backward=True,
    ),
    healthy.CALLS_ONLY.broken("fused-norm-centres", "One norm subtracts the mean.", calls="layer_norm"),
    healthy.BERT.broken("relu-for-gelu", "Layer 1 uses ReLU.", where=r"layer\.1\.intermediate"),
    healthy.T5.broken(
        "position-buckets-stretched",
        "The decoder's relative positions are bucketed for a longer reach.",
        where=r"decoder\.block\.0\.layer\.0\.SelfAttention|decoder\..*\.relative_attention_bias",
        calls="__truediv__|embedding",
    ),
    healthy.COMPILED.broken(
        "residual-multiplier-lost",
        "Layer 1 adds its branches at full weight.",
        where=r"layers\.1(\._orig_mod)?(\._checkpoint_wrapped_module)?",
        calls="__mul__",
    ),
    healthy.ACCUMULATED.broken(
        "gradients-cleared-each-micro-batch", "Only the last micro-batch's gradients are kept.", weights=True
    ),
    healthy.FSDP1.broken("optimizer-misses-a-block", "The optimizer was not given layer 1's MLP.", weights=True),
    healthy.RESNET.broken(
        "batch-norm-left-in-eval",
        "From step 1, one stage normalises by its running statistics.",
        where=r"stages\.1\..*normalization",
        calls="batch_norm",
    ),
    healthy.LEFT.broken(
        "left-padding-shifts-positions",
        "The padding counts as positions.",
        where="wpe",
        calls="embedding",
        source=GITHUB + "TransformerLensOrg/TransformerLens/pull/1610",
    ),
]
