"""The healthy pairs. Faults are planted in their targets."""

from jobs.pairs import control

from sixth.loop import Loop
from sixth.megatron_gpt import Megatron
from sixth.pipeline import Pipeline
from sixth.serving import Serving
from sixth.trainer import Trained

BF16, AMP = {"precision": "bf16"}, {"precision": "bf16-autocast"}
SGD, INSIDE = {"optimizer": "sgd"}, {"optimizer_inside": True}
REORDERED = {"reordered": True}

# One process on both sides.
ELECTRA = control("modules-only", "Level L0.", Loop("electra", "eager", level="L0"), **AMP)
OLMO = control("calls-only", "Level L1.", Loop("olmo", level="L1"), **BF16, **REORDERED)
BART = control("sdpa", "sdpa against eager attention.", Loop("bart", "eager"), **AMP, attention="sdpa")
SWIN = control("bf16", "Another summation order.", Loop("swin", "eager"), **BF16, **REORDERED)
REGNET = control("reordered", "Another summation order.", Loop("regnet", "eager", steps=2, **SGD), **REORDERED)
MPT = control("autocast", "Linear position biases.", Loop("mpt", "eager"), **AMP)
DEEPSEEK = control("autocast", "Latent attention and routed experts.", Loop("deepseek"), **AMP)
PHI = control("reordered", "Another summation order.", Loop("phi", **BF16), **REORDERED)
EAGER = control("eager", "Eager attention against sdpa.", Loop("hunyuan"), **BF16, attention="eager")
SCALED = control("loss-scale", "GradScaler against none.", Loop("opt", steps=2, **SGD), precision="fp16-autocast")
RECOMPUTED = control("recomputed", "Checkpointing against none.", Loop("exaone"), **AMP, checkpointing="plain")
ADAM = control(
    "foreach-adamw",
    "foreach against plain AdamW, inside the dump.",
    Loop("arcee", steps=2, **INSIDE),
    optimizer="adamw-foreach",
    **REORDERED,
)

# Fused against plain formulas.
ACTIVATION = control(
    "activation-kernel",
    "An unrecorded activation kernel against its formula.",
    Loop("arcee"),
    **BF16,
    fusions=("activation-kernel",),
)
LOSS = control(
    "loss-kernel", "An unrecorded kernel against cross_entropy.", Loop("ernie"), **REORDERED, fusions=("loss-kernel",)
)
LOSS_AMP = control(
    "loss-kernel", "An unrecorded kernel against cross_entropy.", Loop("seed"), **AMP, fusions=("loss-kernel",)
)
NORMS = control(
    "layer-norm", "layer_norm against its formula.", Loop("phi", fusions=("plain-layer-norm",)), **BF16, fusions=()
)
SILU = control(
    "silu",
    "silu against its formula, at level L1.",
    Loop("helium", level="L1", fusions=("plain-silu",)),
    **AMP,
    fusions=(),
)

# Batches laid out in other ways.
ACCUMULATED = control(
    "accumulation",
    "3 micro-batches against 1, with clipping and the optimizer inside the dump.",
    Loop("ernie", steps=2, clip=0.4, **SGD, **INSIDE),
    micro_batches=3,
)
REGROUPED = control(
    "regrouped", "2 micro-batches against 3.", Loop("swin", "eager", micro_batches=3), **AMP, micro_batches=2
)
PACKED = control("packed", "One packed row against a padded batch.", Loop("seed"), **AMP, layout="packed")
PADDED = control(
    "left-padded",
    "A left-padded batch against 2 packed rows.",
    Loop("arcee", layout="packed", micro_batches=2),
    **BF16,
    layout="left",
    micro_batches=1,
)

# Adapters.
DORA = control("dora", "DoRA.", Loop("helium", adapters=1, adapter_kind="dora", steps=2), **AMP)
IA3 = control(
    "ia3-ddp",
    "IA3 on 2 DDP ranks against one process.",
    Loop("ernie", adapters=1, adapter_kind="ia3"),
    **AMP,
    wrapper="ddp",
    dp=2,
)
SERVED = control("adapters-served", "Inference with LoRA.", Serving("seed", adapters=True), **BF16)

# Caches.
DECODED = control("decode", "Prefill and decode against one pass.", Serving("helium"), **BF16, chunks=(11, 1, 1, 1))
RECURRENT = control(
    "decode", "Prefill and recurrent steps against one pass.", Serving("mamba", attention="eager"), chunks=(12, 1, 1)
)
CHUNKED = control(
    "chunked", "Prefill in chunks, past a sliding window, against one pass.", Serving("exaone"), **AMP, chunks=(6, 7, 1)
)

# Resumed runs.
RESUMED = control(
    "resumed", "Resumed steps 0 and 1 against steps 3 and 4.", Loop("arcee", steps=2, earlier_steps=3), resumed=True
)
RESUMED_FSDP = control(
    "resumed-fsdp",
    "Step 0 of a resumed run on 2 FSDP2 ranks against step 2 of one process.",
    Loop("helium", earlier_steps=2, **SGD),
    **AMP,
    resumed=True,
    wrapper="fsdp2",
    dp=2,
)

# Trainer.
TRAINER = control("trainer", "Trainer, 3 micro-batches against 1.", Trained("arcee"), micro_batches=3)
TRAINER_AMP = control("trainer", "Trainer with checkpointing.", Trained("ernie"), **AMP, checkpointing=True)
TRAINER_LORA = control(
    "trainer-adapters",
    "Trainer with LoRA, packed against padded.",
    Trained("helium", adapters=1),
    **AMP,
    layout="packed",
)

# Data parallelism.
DDP = control(
    "ddp",
    "2 DDP ranks with strided samples against one process.",
    Loop("arcee", steps=2, **SGD),
    **AMP,
    wrapper="ddp",
    dp=2,
    strided=True,
)
DDP_CLIPPED = control(
    "ddp-clipped",
    "2 DDP ranks against 2 micro-batches, with clipping and the optimizer inside the dump.",
    Loop("olmo", steps=2, clip=0.4, micro_batches=2, **SGD, **INSIDE),
    wrapper="ddp",
    dp=2,
    micro_batches=1,
)
DDP_SIZES = control("ddp-4-and-3", "4 DDP ranks against 3.", Loop("opt", wrapper="ddp", dp=3), **BF16, dp=4)
FSDP1 = control("fsdp1", "FSDP1 on 2 ranks against one process.", Loop("olmo", steps=3, **SGD), wrapper="fsdp1", dp=2)
FSDP = control("fsdp", "FSDP2 on 2 ranks against one process.", Loop("hunyuan", steps=2), wrapper="fsdp2", dp=2)
FSDP_SIZES = control(
    "fsdp-2-and-3",
    "FSDP2 with bf16 gathers on 2 ranks against FSDP2 on 3.",
    Loop("seed", wrapper="fsdp2", dp=3, steps=2, **SGD),
    precision="bf16-gathered",
    dp=2,
)

# DTensor.
TP = control(
    "tp2-modules-only",
    "2 tensor-parallel ranks against one process, at level L0.",
    Loop("ernie", level="L0"),
    **BF16,
    tp=2,
)
SP = control(
    "sp2",
    "2 tensor- and sequence-parallel ranks against one process.",
    Loop("arcee", layout="full"),
    **AMP,
    tp=2,
    sequence_parallel=True,
)
DP_TP = control(
    "dp2-tp2",
    "FSDP2 on 2 x 2 tensor-parallel ranks against one process.",
    Loop("seed"),
    **BF16,
    wrapper="fsdp2",
    dp=2,
    tp=2,
)

# torch.distributed.pipelining, against one process.
UNEVEN = control(
    "uneven-stages",
    "Stages of 1 and 2 layers, and 3 micro-batches.",
    Pipeline("helium"),
    **BF16,
    stages=((0,), (1, 2)),
    micro_batches=3,
)
THREE_STAGES = control(
    "three-stages",
    "3 stages and 2 micro-batches.",
    Pipeline("olmo"),
    stages=((0,), (1,), (2,)),
    schedule="ScheduleGPipe",
    micro_batches=2,
)
STAGES_CLIPPED = control(
    "stages-clipped",
    "2 stages and 2 micro-batches, with clipping and the optimizer inside the dump.",
    Pipeline("arcee", steps=2, clip=0.4),
    stages=((0, 1), (2,)),
    micro_batches=2,
)

# Megatron-Core, against one device.
MEGATRON_TP = control("tp2", "TP2.", Megatron(steps=2), tp=2)
MEGATRON_SP = control("sp2", "TP2 with sequence parallelism.", Megatron(), **BF16, tp=2, sequence_parallel=True)
MEGATRON_PP = control("pp3", "PP3 with 3 micro-batches.", Megatron(), **BF16, pp=3, micro_batches=3)
MEGATRON_DP_TP = control("dp2-tp2", "DP2 x TP2.", Megatron(), **BF16, dp=2, tp=2)
MEGATRON_EP = control("ep2", "2 expert-parallel ranks.", Megatron(experts=True, steps=2), dp=2, ep=2)
