"""The healthy pairs. Faults are planted in their targets."""

from jobs.pairs import control

from seventh.loop import Loop
from seventh.megatron_gpt import Megatron
from seventh.pipeline import Pipeline
from seventh.serving import Serving
from seventh.trainer import Trained

BF16, AMP = {"precision": "bf16"}, {"precision": "bf16-autocast"}
SGD, INSIDE = {"optimizer": "sgd"}, {"optimizer_inside": True}
REORDERED = {"reordered": True}

# One process on both sides.
DISTILBERT = control("modules-only", "Level L0.", Loop("distilbert", level="L0"), **BF16)
BIOGPT = control("calls-only", "Level L1.", Loop("biogpt", level="L1"), **AMP)
MARIAN = control("bf16", "Another summation order.", Loop("marian"), **BF16, **REORDERED)
WHISPER = control("sdpa", "sdpa against eager attention.", Loop("whisper", "eager"), **AMP, attention="sdpa")
DINO = control("autocast", "Images.", Loop("dinov2"), **AMP)
POOLFORMER = control("bf16", "Another summation order.", Loop("poolformer", "eager"), **BF16, **REORDERED)
MIXTRAL = control("autocast", "Routed experts.", Loop("mixtral"), **AMP)
MINISTRAL = control("bf16", "A sliding window.", Loop("ministral"), **BF16)
COHERE = control("eager", "Eager attention against sdpa.", Loop("cohere2", layout="left"), **AMP, attention="eager")
OLMO = control("reordered", "Another summation order.", Loop("olmo3", **BF16), **REORDERED)
LFM = control("autocast", "A short convolution and attention.", Loop("lfm2"), **AMP)
SCALED = control("loss-scale", "GradScaler against none.", Loop("nemotron"), precision="fp16-autocast")
RECOMPUTED = control("recomputed", "Checkpointing against none.", Loop("persimmon"), **BF16, checkpointing="reentrant")
ADAM = control(
    "fused-adamw",
    "Fused against plain AdamW, inside the dump.",
    Loop("vaultgemma", steps=2, **INSIDE),
    optimizer="adamw-fused",
    **REORDERED,
)
RMSPROP = control("rmsprop", "Three steps of RMSprop.", Loop("bigcode", steps=3, optimizer="rmsprop"), **AMP)

# Fused against plain formulas.
OFFSET_NORM = control(
    "norm-kernel",
    "An unrecorded norm kernel against its formula.",
    Loop("vaultgemma"),
    **BF16,
    fusions=("norm-kernel",),
)
NORM = control(
    "norm-kernel", "An unrecorded norm kernel against its formula.", Loop("ministral"), fusions=("norm-kernel",)
)
HEAD = control(
    "head-kernel",
    "An unrecorded kernel against the output layer and the loss.",
    Loop("cohere2"),
    **BF16,
    fusions=("head-kernel",),
)
JOINED = control(
    "joined-projections",
    "One matmul for the gate and up projections against two.",
    Loop("ministral"),
    **AMP,
    fusions=("joined-projections",),
)
GELU = control(
    "plain-gelu",
    "gelu's formula against the call, at level L1.",
    Loop("biogpt", level="L1"),
    **BF16,
    fusions=("plain-gelu",),
)

# Batches laid out in other ways.
ACCUMULATED = control("accumulation", "4 micro-batches against 1.", Loop("ministral"), **AMP, micro_batches=4)
CLIPPED = control(
    "regrouped",
    "3 micro-batches against 2, with clipping and the optimizer inside the dump.",
    Loop("cohere2", steps=2, clip=0.6, micro_batches=2, **SGD, **INSIDE),
    micro_batches=3,
)
PACKED_CONVOLUTION = control(
    "packed",
    "One packed row, convolved by document, against a padded batch.",
    Loop("lfm2"),
    **BF16,
    layout="packed",
    fusions=("document-convolution",),
)
PACKED = control(
    "packed", "2 packed rows against a padded batch.", Loop("vaultgemma"), **AMP, layout="packed", micro_batches=2
)

# Adapters.
LORA = control(
    "lora",
    "LoRA with checkpointing against none.",
    Loop("ministral", adapters=1, steps=2, **SGD),
    **AMP,
    checkpointing="plain",
)

# Caches.
DECODED = control("decode", "Prefill and decode against one pass.", Serving("mixtral"), chunks=(18, 1, 1))
HYBRID = control("decode", "Prefill and decode against one pass.", Serving("lfm2"), **BF16, chunks=(16, 1, 1, 1, 1))
SERVED = control(
    "adapters-decode",
    "Prefill and decode with LoRA, past a sliding window, against one pass.",
    Serving("cohere2", adapters=True),
    **BF16,
    chunks=(17, 1, 1, 1),
)

# Resumed runs.
RESUMED = control(
    "resumed", "Resumed steps 0 and 1 against steps 5 and 6.", Loop("persimmon", steps=2, earlier_steps=5), resumed=True
)
RESUMED_DDP = control(
    "resumed-ddp",
    "Step 0 of a resumed run on 2 DDP ranks against step 3 of one process.",
    Loop("bigcode", earlier_steps=3, **SGD),
    resumed=True,
    wrapper="ddp",
    dp=2,
)

# Trainer.
TRAINER = control("trainer", "Trainer, 2 micro-batches against 1.", Trained("ministral"), micro_batches=2)
TRAINER_LORA = control("trainer-adapters", "Trainer with LoRA.", Trained("olmo3", adapters=1), **AMP)
TRAINER_RESUMED = control(
    "trainer-resumed",
    "Trainer, resumed step 0 against step 2.",
    Trained("lfm2", steps=1, earlier_steps=2),
    resumed=True,
)

# Data parallelism.
DDP = control(
    "ddp", "2 DDP ranks against one process.", Loop("poolformer", "eager", steps=2, **SGD), wrapper="ddp", dp=2
)
DDP_SIZES = control(
    "ddp-3-and-2", "3 DDP ranks against 2.", Loop("bigcode", wrapper="ddp", dp=2, steps=2, **SGD), **AMP, dp=3
)
FSDP1 = control(
    "fsdp1", "FSDP1 on 2 ranks against one process.", Loop("ministral", steps=3, **SGD), wrapper="fsdp1", dp=2
)
FSDP = control(
    "fsdp-accumulation",
    "FSDP2 with bf16 gathers on 2 ranks of 2 micro-batches against 3 DDP ranks.",
    Loop("olmo3", wrapper="ddp", dp=3),
    precision="bf16-gathered",
    wrapper="fsdp2",
    dp=2,
    micro_batches=2,
)
HSDP = control(
    "hybrid-fsdp",
    "FSDP2 on 2 replicas of 2 shards against one process.",
    Loop("lfm2", steps=2, **SGD),
    wrapper="fsdp2",
    dp=4,
    hybrid=True,
)

# DTensor.
TP = control(
    "tp2", "2 tensor-parallel ranks, with sharded query and key norms, against one process.", Loop("olmo3"), **AMP, tp=2
)
SP = control(
    "sp2",
    "2 tensor- and sequence-parallel ranks against one process.",
    Loop("ministral", layout="left"),
    tp=2,
    sequence_parallel=True,
)
DP_TP = control(
    "dp2-tp2",
    "FSDP2 on 2 x 2 tensor-parallel ranks against one process.",
    Loop("cohere2"),
    **AMP,
    wrapper="fsdp2",
    dp=2,
    tp=2,
)

# torch.distributed.pipelining, against one process.
STAGES = control(
    "stages",
    "Stages of 2 layers and 1, and 2 micro-batches.",
    Pipeline("diffllama"),
    **BF16,
    stages=((0, 1), (2,)),
    micro_batches=2,
)
GPIPE = control(
    "gpipe",
    "GPipe with stages of 1 and 2 layers, and 3 micro-batches.",
    Pipeline("nemotron"),
    stages=((0,), (1, 2)),
    schedule="ScheduleGPipe",
    micro_batches=3,
)

# Megatron-Core, against one device.
MEGATRON_TP = control("tp2", "TP2.", Megatron(), **BF16, tp=2)
MEGATRON_PP = control("pp3", "PP3 with 2 micro-batches.", Megatron(), pp=3, micro_batches=2)
MEGATRON_DP_TP = control("dp2-tp2", "DP2 x TP2.", Megatron(), dp=2, tp=2)
MEGATRON_SP = control(
    "experts-sp2",
    "Routed experts under TP2 with sequence parallelism.",
    Megatron(experts=True, steps=2),
    tp=2,
    sequence_parallel=True,
)
MEGATRON_EP = control("ep2", "2 expert-parallel ranks.", Megatron(experts=True), dp=2, ep=2)
