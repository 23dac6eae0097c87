"""The healthy pairs. Faults are planted in their targets."""

from jobs.pairs import control

from fifth.loop import Loop
from fifth.megatron_gpt import Megatron
from fifth.pipeline import Pipeline
from fifth.serving import Serving
from fifth.trainer import Trained

BF16, AMP = {"precision": "bf16"}, {"precision": "bf16-autocast"}
SGD = {"optimizer": "sgd"}
INSIDE = {"optimizer_inside": True}

# One process on both sides.
BERT = control("modules-only", "Level L0.", Loop("bert", level="L0"), **BF16, reordered=True)
T5 = control("autocast", "Two steps.", Loop("t5", "eager", steps=2, **SGD), **AMP)
VIT = control("sdpa", "sdpa against eager attention.", Loop("vit", "eager"), **BF16, attention="sdpa")
GEMMA2 = control("bf16", "Another summation order.", Loop("gemma2", "eager"), **BF16, reordered=True)
OLMOE = control("autocast", "Routed experts.", Loop("olmoe"), **AMP)
STABLELM = control("reordered", "Another summation order.", Loop("stablelm", **BF16), reordered=True)
SCALED = control(
    "loss-scale",
    "GradScaler against none, with clipping and the optimizer inside the dump.",
    Loop("neox", steps=2, clip=0.5, **SGD, **INSIDE),
    precision="fp16-autocast",
)
ADAM = control(
    "fused-adamw",
    "Fused against plain AdamW, inside the dump.",
    Loop("phi3", steps=3, **INSIDE),
    optimizer="adamw-fused",
    reordered=True,
)
FOREACH = control("adamw-inside", "AdamW inside the dump.", Loop("cohere", steps=2, **INSIDE), **AMP)
COMPILED = control(
    "compiled",
    "torch.compile's and checkpointing's wrappers against none.",
    Loop("granite"),
    **BF16,
    compiled=True,
    checkpointing="wrapper",
)

# Fused against plain formulas.
CALLS_ONLY = control(
    "calls-only", "rms_norm against its formula, at level L1.", Loop("phi3", level="L1"), **BF16, fusions=("rms-norm",)
)
NORM_KERNEL = control(
    "norm-kernel", "An unrecorded norm kernel against the formula.", Loop("smollm3"), **BF16, fusions=("norm-kernel",)
)
LOSS_KERNEL = control(
    "loss-kernel",
    "An unrecorded kernel against cross_entropy, with weighted tokens.",
    Loop("granite", fusions=("weighted-loss",)),
    **AMP,
    fusions=("loss-kernel",),
)
ONE_MATMUL = control("one-matmul", "Gate and up in one matmul.", Loop("stablelm"), **AMP, fusions=("one-matmul",))

# Batches laid out in other ways.
ACCUMULATED = control("accumulation", "3 micro-batches against 1.", Loop("neox", steps=2, **SGD), micro_batches=3)
REGROUPED = control("regrouped", "4 micro-batches against 2.", Loop("bert", micro_batches=2), **AMP, micro_batches=4)
PACKED = control("packed", "One packed row against a padded batch.", Loop("smollm3"), **BF16, layout="packed")
PACKED_TWICE = control(
    "packed-rows", "2 packed micro-batches against a padded batch.", Loop("phi3"), layout="packed", micro_batches=2
)
LEFT = control("left-padded", "Left against right padding.", Loop("gpt2"), **AMP, layout="left")

# Adapters.
ADAPTED = control(
    "adapters-recomputed",
    "LoRA with reentrant checkpointing against none.",
    Loop("granite", adapters=2, steps=2, **SGD),
    **AMP,
    checkpointing="reentrant",
)
SERVED = control("adapters-served", "Inference with LoRA.", Serving("stablelm", adapters=1), **BF16)

# Caches.
DECODED = control("decode", "Prefill and decode against one pass.", Serving("cohere"), **BF16, chunks=(17, 1, 1, 1))
CHUNKED = control("chunked", "Prefill in chunks against one pass.", Serving("granite"), **AMP, chunks=(8, 8, 3, 1))
WINDOWED = control(
    "decode", "Decode past a sliding window against one pass.", Serving("gemma2", attention="eager"), chunks=(18, 1, 1)
)

# Resumed runs.
RESUMED = control(
    "resumed", "Resumed steps 0 and 1 against steps 2 and 3.", Loop("stablelm", steps=2, earlier_steps=2), resumed=True
)
RESUMED_DDP = control(
    "resumed-ddp",
    "Steps 0 and 1 of a resumed run on 2 DDP ranks against steps 3 and 4 of one process.",
    Loop("smollm3", steps=2, earlier_steps=3, **SGD),
    **AMP,
    resumed=True,
    wrapper="ddp",
    dp=2,
)

# Trainer.
TRAINER = control("trainer", "Trainer, 2 micro-batches against 1.", Trained("starcoder2"), micro_batches=2)
TRAINER_AMP = control("trainer", "Trainer with checkpointing.", Trained("smollm3"), **AMP, checkpointing=True)
TRAINER_LORA = control(
    "trainer-adapters",
    "Trainer with LoRA, 3 micro-batches against 2.",
    Trained("granite", adapters=1, micro_batches=2),
    **AMP,
    micro_batches=3,
)
TRAINER_RESUMED = control(
    "trainer-resumed", "Trainer, resumed steps 0 and 1 against 2 and 3.", Trained("neox", earlier_steps=2), resumed=True
)

# Data parallelism.
DDP = control(
    "ddp-accumulation",
    "2 DDP ranks of 2 micro-batches against one process.",
    Loop("starcoder2", steps=2, **SGD),
    **AMP,
    wrapper="ddp",
    dp=2,
    micro_batches=2,
)
DDP_SIZES = control("ddp-3-and-2", "3 DDP ranks against 2.", Loop("cohere", wrapper="ddp", dp=2), **BF16, dp=3)
RESNET = control(
    "ddp", "2 DDP ranks on both sides.", Loop("resnet", "eager", wrapper="ddp", dp=2, steps=2, **SGD), reordered=True
)
FSDP = control(
    "fsdp-clipped",
    "FSDP2 on 2 ranks against one process, with clipping and the optimizer inside the dump.",
    Loop("granite", steps=2, clip=0.5, **SGD, **INSIDE),
    wrapper="fsdp2",
    dp=2,
)
FSDP_MIXED = control(
    "fsdp-mixed",
    "FSDP2 with bf16 gathers on 3 ranks against 2 DDP ranks.",
    Loop("smollm3", wrapper="ddp", dp=2, steps=2, **SGD),
    precision="bf16-gathered",
    wrapper="fsdp2",
    dp=3,
)
HYBRID = control(
    "hybrid",
    "FSDP2 on 2 x 2 ranks, with checkpointing, against FSDP2 on 2.",
    Loop("phi3", wrapper="fsdp2", dp=2),
    **AMP,
    dp=4,
    hybrid=True,
    checkpointing="plain",
)
FSDP1 = control("fsdp1", "FSDP1 on 2 ranks against one process.", Loop("stablelm", steps=2), wrapper="fsdp1", dp=2)
DDP_MODULES = control(
    "ddp-modules-only",
    "2 DDP ranks against one process, at level L0.",
    Loop("vit", level="L0"),
    **AMP,
    wrapper="ddp",
    dp=2,
)

# DTensor.
TP = control("tp2", "2 tensor-parallel ranks against one process.", Loop("starcoder2"), **BF16, tp=2)
TP_GATHERED = control("tp2", "2 tensor-parallel ranks that gather a fused projection.", Loop("phi3"), **AMP, tp=2)
SP = control(
    "sp2",
    "2 tensor- and sequence-parallel ranks against one process.",
    Loop("granite", layout="full"),
    **BF16,
    tp=2,
    sequence_parallel=True,
)
DP_TP = control(
    "dp2-tp2",
    "FSDP2 on 2 x 2 tensor-parallel ranks against one process.",
    Loop("granite", layout="full"),
    **AMP,
    wrapper="fsdp2",
    dp=2,
    tp=2,
)

# torch.distributed.pipelining.
ONE_F_ONE_B = control(
    "1f1b", "2 stages and 4 micro-batches against one process.", Pipeline("phi3"), **BF16, stages=2, micro_batches=4
)
GPIPE = control(
    "gpipe",
    "2 stages, with 2 rounds of 2 micro-batches, against one process.",
    Pipeline("starcoder2", steps=2),
    stages=2,
    schedule="gpipe",
    micro_batches=2,
    rounds=2,
)
INFERRED = control(
    "inferred-shapes",
    "2 stages that infer their shapes in step 0, and 3 micro-batches, against one process.",
    Pipeline("stablelm", steps=2),
    stages=2,
    micro_batches=3,
    infers_shapes=True,
)

# Megatron-Core, against one device.
MEGATRON_TP = control("tp2", "TP2.", Megatron(steps=2), tp=2)
MEGATRON_SP = control("sp2", "TP2 with sequence parallelism.", Megatron(), **BF16, tp=2, sequence_parallel=True)
MEGATRON_PP = control("pp2", "PP2 with 3 micro-batches.", Megatron(steps=2), pp=2, micro_batches=3)
MEGATRON_DP_TP = control("dp2-tp2", "DP2 x TP2.", Megatron(), **BF16, dp=2, tp=2)
MEGATRON_PP_TP = control("pp2-tp2", "PP2 x TP2 with 2 micro-batches.", Megatron(), **BF16, pp=2, tp=2, micro_batches=2)
MEGATRON_EP = control("ep2", "2 expert-parallel ranks.", Megatron(experts=True), dp=2, ep=2)
