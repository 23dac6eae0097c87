"""The faults. A `source` is the public report whose mechanism a case reproduces; no code or wording comes from it."""

from eighth import controls as healthy

GITHUB = "https://github.com/"
SDPA = "scaled_dot_product_attention"
ROTARY = {"where": "rotary_emb", "calls": "__matmul__|float|cos|sin"}
GRADIENTS = r"Module\..*\.parameters_grad\.\d+"

FAULTS = [
    healthy.GLM.broken(
        "rotary-pairs-halves",
        "The rotation pairs each feature with one in the other half, and not with its neighbour.",
        where=r"layers\.0\.self_attn",
        calls="__mul__|__add__",
        source=GITHUB + "1bit-MONSTER/1bit-MONSTER/issues/2418",
    ),
    healthy.GEMMA3.broken(
        "local-positions-scaled",
        "The sliding layers get the linear scaling of positions that is meant for the global ones.",
        where="rotary_emb_local",
        calls=ROTARY["calls"],
        source=GITHUB + "vllm-project/vllm/pull/29111",
    ),
    healthy.QWEN.broken(
        "yarn-factor-lost",
        "The cosines and sines are not multiplied by YaRN's attention factor.",
        where="rotary_emb",
        calls="__mul__",
        source=GITHUB + "turboderp-org/exllamav3/issues/259",
    ),
    healthy.EXPERTS.broken(
        "experts-scaled-twice",
        "The routed experts' sum is multiplied by the factor that the router has already applied.",
        where=r"layers\.1\.mlp",
        calls="__mul__|__add__",
        source=GITHUB + "vllm-project/vllm/pull/24132",
    ),
    healthy.OSS.broken(
        "square-experts-transposed",
        "The experts' down projections are square, and were loaded transposed.",
        where=r"layers\.0\.mlp\.experts",
        calls="__matmul__",
        source=GITHUB + "NVIDIA-NeMo/Megatron-Bridge/pull/3743",
    ),
    healthy.SINKS.broken(
        "sinks-dropped",
        "The attention kernel is not given the sinks.",
        where=r"layers\.0\.self_attn",
        calls=SDPA,
        source=GITHUB + "radixark/miles/pull/1500",
    ),
    healthy.XLMR.broken(
        "positions-count-from-zero",
        "The collator's positions start at 0, and not after the padding's index.",
        where="position_embeddings",
        calls="embedding",
        source=GITHUB + "huggingface/sentence-transformers/pull/3879",
    ),
    healthy.CLIP.broken(
        "gelu-for-quick-gelu",
        "The exact GELU stands in for the sigmoid form.",
        where=r"layers\.0\.mlp\.activation_fn",
        calls="gelu",
        source=GITHUB + "huggingface/pytorch-image-models/issues/1754",
    ),
    healthy.NORMS.broken(
        "norm-epsilon-defaulted",
        "The first norm's epsilon is 1e-5 and not 1e-6.",
        where=r"layers\.0\.input_layernorm",
        calls="rms_norm",
        source=GITHUB + "mindspore-lab/mindone/pull/225",
    ),
    healthy.SOFTMAX.broken(
        "softmax-without-backward",
        "The softmax kernel has no backward pass, so queries and keys get no gradient.",
        listed=True,
        also=r"Module\.model\.layers\.1\.(self_attn(\.[qk]_proj)?\.\w+\.(backward|parameters_grad)"
        r"|input_layernorm\.\w+\.backward)\.0|(Torch\.matmul\.3|Tensor\.__mul__\.17)\.backward",
        source=GITHUB + "huggingface/candle/pull/3823",
    ),
    healthy.RECOMPUTED.broken(
        "recomputed-with-other-dropout",
        "Checkpointing does not restore the generator, so the backward pass sees other dropout masks.",
        where=r"layers\.1\.self_attn",
        calls="dropout",
        source=GITHUB + "allenai/OLMo-core/pull/828",
    ),
    healthy.PACKED.broken(
        "mask-of-ones-joins-documents",
        "A mask of ones turns off the detection of packed documents, which then attend to each other.",
        where=r"layers\.0\.self_attn",
        calls=SDPA,
        source=GITHUB + "huggingface/transformers/pull/46634",
    ),
    healthy.RESUMED_FSDP.broken(
        "resume-drops-moments",
        "Adam's moments are not loaded.",
        weights=True,
        source=GITHUB + "KempnerInstitute/KempnerForge/pull/115",
    ),
    healthy.RESUMED.broken(
        "resumed-schedule-one-behind",
        "The checkpoint was written before the schedule's step, so the warm-up is one step behind.",
        weights=True,
        source=GITHUB + "allenai/allennlp/pull/1650",
    ),
    healthy.REPLICAS.broken(
        "ddp-wrapper-bypassed",
        "The loop calls the unwrapped model, so each rank keeps its own gradients.",
        weights=True,
        also=GRADIENTS,
        source=GITHUB + "huggingface/trl/issues/7245",
    ),
    healthy.SIZES.broken(
        "ranks-count-own-labels",
        "Each rank divides by its own count of labels, so short documents weigh too much.",
        calls="__truediv__",
        source=GITHUB + "huggingface/trl/pull/3538",
    ),
    healthy.TP.broken(
        "whole-mlp-summed",
        "The MLP is not split, and its whole result is still summed over the ranks.",
        listed=True,
        also=r"Functional\.linear\.6\.forward|Module\.model\.layers\.0\.mlp\.(down_proj\.)?\w+\.forward\.0",
        source=GITHUB + "lightseekorg/tokenspeed/pull/80",
    ),
    healthy.TRAINER.broken(
        "labels-shifted-twice",
        "The labels are shifted before the loss, which shifts them again.",
        calls="pad|cross_entropy|__truediv__",
        source=GITHUB + "huggingface/transformers/issues/47394",
    ),
    healthy.MERGED.broken(
        "rslora-scale-ignored",
        "The adapters are merged with alpha over the rank, and not over its root.",
        where=r"layers\.0\.self_attn\.k_proj",
        calls="linear",
        source=GITHUB + "sgl-project/sglang/issues/40835",
    ),
    healthy.STAGES.broken(
        "micro-batch-means-summed",
        "The schedule does not divide the gradients by the number of micro-batches.",
        weights=True,
        also=GRADIENTS + r"|Functional\.cross_entropy\.\d+\.backward|Module\.(lm_head\.Linear|Stage)\.backward\.\d+",
        source=GITHUB + "pytorch/pytorch/pull/144352",
    ),
    healthy.CACHED.broken(
        "decode-at-position-zero",
        "Every decoded token gets position 0.",
        **ROTARY,
        source=GITHUB + "Blaizzy/mlx-vlm/issues/1983",
    ),
    healthy.SERVED.broken(
        "decode-positions-count-padding",
        "Decoding takes the place in the cache for the position, although the prompts are padded on the left.",
        **ROTARY,
        source=GITHUB + "unslothai/unsloth/pull/3803",
    ),
    healthy.MEGATRON_TP.broken(
        "gated-weight-cut-in-one",
        "The joined gate and up weight is cut as one matrix: one rank has the gate, the other the up projection.",
        where=r"layers\.0\.mlp\.linear_fc1",
        calls="matmul",
        source=GITHUB + "NVIDIA/Megatron-LM/issues/360",
    ),
    healthy.MEGATRON_PP.broken(
        "schedule-divides-loss-again",
        "The backward pass divides the loss by the number of micro-batches, as the schedule has already done.",
        calls="__truediv__|__itruediv__|div_|mean",
        backward=True,
        rank=1,
        also=r"Tensor\.__truediv__\.\d+\.forward",
        source=GITHUB + "areal-project/AReaL/pull/1273",
    ),
    healthy.MEGATRON_DP.broken(
        "final-gain-off-by-one",
        "The final norm's gain was stored less one, and is used as it is.",
        where="final_layernorm",
        calls="rms_norm",
        source=GITHUB + "pytorch/executorch/pull/22444",
    ),
    healthy.EAGER.broken(
        "scores-scaled-by-head-width",
        "The scores are scaled by the head's width, and not by the configured scalar.",
        where=r"layers\.0\.self_attn",
        calls="__mul__|softmax",
    ),
    healthy.BLOOM.broken(
        "residual-after-norm", "Layer 1 takes its residuals after the norms.", where=r"h\.1(\.self_attention)?"
    ),
    healthy.BLOOM.broken(
        "fused-heads-not-regrouped",
        "The joined weight holds all queries, then keys, then values; the model reads it head by head.",
        where=r"h\.0\.self_attention",
        also=r"Module\.transformer\.h\.0\.self_attention\.query_key_value\.Linear\.forward\.0",
    ),
    healthy.MT5.broken(
        "head-input-rescaled",
        "The decoder's result is scaled down, as for an output layer that is tied to the embeddings.",
        calls="__mul__",
        also=r"Module\.lm_head\.Linear\.forward\.0",
    ),
    healthy.CLIP_BF16.broken(
        "colours-reversed", "The images are BGR and not RGB.", where="patch_embedding", calls="conv2d"
    ),
    healthy.CONVNEXT.broken(
        "response-norm-not-loaded",
        "The second stage's response norm keeps its initial zeros.",
        where=r"stages\.1\.layers\.0\.grn",
        calls="__mul__|__add__",
    ),
    healthy.CHUNKED.broken(
        "last-loss-chunk-skipped",
        "The loss leaves out the tokens that do not fill a chunk.",
        calls="__truediv__",
        also=r"Functional\.cross_entropy\.\d\.forward",
    ),
    healthy.SEEDED.broken(
        "left-in-eval-after-validation",
        "From step 1 on, the model is in evaluation mode and drops nothing.",
        where=r"layers\.0\.self_attn",
        calls="dropout",
    ),
    healthy.FOREACH.broken(
        "clips-values",
        "Each element is clipped, and not the norm.",
        weights=True,
        also=r"\w+\.(_foreach_)?(clamp|lerp)\w*\.\d+\.forward",
    ),
    healthy.RESUMED.broken("decay-enters-moments", "Adam with an L2 term stands in for AdamW.", weights=True),
    healthy.ACCUMULATED.broken(
        "cleared-between-micro-batches", "Only the last micro-batch's gradients are kept.", weights=True, also=GRADIENTS
    ),
    healthy.SHARDED.broken(
        "gradients-never-cleared", "Each step adds to the gradients of the step before.", weights=True
    ),
    healthy.SP.broken(
        "query-rows-not-permuted",
        "Layer 1's query weight is still in the order for interleaved rotary pairs.",
        where=r"layers\.1\.self_attn",
        calls=SDPA,
        also=r"Functional\.linear\.7\.forward|Module\.model\.layers\.1\.self_attn\.q_proj\.Linear\.forward\.0",
    ),
    healthy.TRAINER_RESUMED.broken(
        "schedule-defaults-to-linear", "The learning rate decays, and should be constant.", weights=True
    ),
    healthy.GPIPE.broken(
        "stage-loads-first-layers",
        "The later stages load their weights by the layer's number within the stage.",
        weights=True,
        rank=1,
    ),
]
