"""The healthy pairs. Faults are planted in their targets."""

from jobs.pairs import control

from eighth.megatron_gpt import Megatron
from eighth.serving import Generated
from eighth.training import Loop, Pipeline, Trained

BF16, AMP, REORDERED = {"precision": "bf16"}, {"precision": "bf16-autocast"}, {"reordered": True}
DDP, FSDP2 = {"wrapper": "ddp", "dp": 2}, {"wrapper": "fsdp2", "dp": 2}
ORDER = "Another summation order."

# One process on both sides.
GLM = control("bf16", "Interleaved rotary pairs.", Loop("glm4"), **BF16)
GEMMA3 = control("autocast", "Local and global layers.", Loop("gemma3"), **AMP)
EAGER = control("eager", "Eager attention against sdpa.", Loop("gemma3", **BF16), attention="eager")
QWEN = control("bf16", "YaRN.", Loop("qwen3"), **BF16)
EXPERTS = control("reordered", ORDER, Loop("glm4moe"), **REORDERED)
OSS = control("autocast", "Routed experts.", Loop("gptoss", "eager"), **AMP)
BLOOM = control("modules-only", "Level L0.", Loop("bloom", "eager", level="L0"), **BF16)
FALCON = control("calls-only", "Level L1, left padding.", Loop("falcon", layout="left", level="L1"), **AMP)
XLMR = control("sdpa", "sdpa against eager attention.", Loop("xlmr", "eager"), **BF16, attention="sdpa")
MT5 = control("autocast", "An encoder and a decoder.", Loop("mt5", "eager"), **AMP)
CLIP = control("sdpa", "sdpa against eager attention.", Loop("clip", "eager"), attention="sdpa")
CLIP_BF16 = control("bf16", "Images.", Loop("clip"), **BF16)
CONVNEXT = control("channels-last", "Channels last.", Loop("convnext2", "eager"), **AMP, fusions=("channels-last",))
SINKS = control("sink-kernel", "sdpa with sinks against eager.", Loop("gptoss", "eager"), fusions=("sink-kernel",))
NORMS = control("native-norms", "rms_norm against its formula.", Loop("llama"), fusions=("native-norms",))
SOFTMAX = control("softmax-kernel", "An unrecorded softmax.", Loop("glm4", "eager"), fusions=("softmax-kernel",), **AMP)
CHUNKED = control("chunked-loss", "The loss in chunks.", Loop("qwen3"), **BF16, fusions=("chunked-loss",))
DROPOUT = Loop("gemma", "eager", steps=2, optimizer="sgd")
RECOMPUTED = control("recomputed", "Checkpointing against none, with dropout.", DROPOUT, checkpointing="plain")
SEEDED = control("dropout", "Dropout with the same seed.", DROPOUT, **AMP)
INSIDE = Loop("qwen3", steps=2, optimizer_inside=True, clip=0.5)
FOREACH = control("foreach", "foreach against plain AdamW, inside the dump.", INSIDE, optimizer="foreach", **REORDERED)

# Unlike layouts.
PACKED = control("packed", "Packed against padded documents.", Loop("qwen3"), layout="packed")
PACKED_BF16 = control("packed", "Packed against padded documents.", Loop("glm4"), layout="packed", **BF16)
SIDES = control("left-padding", "Padding on the left against the right.", Loop("llama"), layout="left", **AMP)
LLAMA = Loop("llama", steps=2, optimizer="sgd")
ACCUMULATED = control("accumulated", "3 micro-batches against 1.", LLAMA, micro_batches=3)
ACCUMULATED_BF16 = control("accumulated", "2 micro-batches against 1.", Loop("gemma3"), micro_batches=2, **BF16)
LATER = Loop("glm4", earlier_steps=2, steps=2)
RESUMED = control("resumed", "Resumed against uninterrupted.", LATER, resumed=True)
RESUMED_FSDP = control("resumed-fsdp2", "Resumed under FSDP2 against one process.", LATER, resumed=True, **FSDP2)
REPLICAS = control("ddp", "DDP on 2 ranks against one process.", LLAMA, **DDP, **AMP)
SIZES = control("ddp-sizes", "DDP on 3 ranks against 2.", Loop("qwen3", **DDP), dp=3)
SHARDED = control("fsdp2", "FSDP2 against DDP.", LLAMA.but(steps=3, **DDP), wrapper="fsdp2", precision="bf16-gathered")
FLAT = control(
    "fsdp1", "FSDP1 with 2 micro-batches against one process.", LLAMA, wrapper="fsdp1", dp=2, micro_batches=2
)
LORA = control("lora-ddp", "LoRA under DDP against one process.", Loop("qwen3", adapters=1), **DDP, **AMP)
TP = control("tp", "DTensor on 2 ranks against one process.", Loop("llama"), tp=2)
SP = control("sp", "Tensor and sequence parallelism.", Loop("llama"), tp=2, sequence_parallel=True, **BF16)
FSDP_TP = control("fsdp2-tp", "FSDP2 over tensor parallelism against one process.", Loop("glm4"), tp=2, **FSDP2)

# Trainer, pipelines and generate.
TRAINER = control("trainer", "Trainer with 2 micro-batches against 1.", Trained("qwen3"), micro_batches=2, **AMP)
TRAINER_LORA = control(
    "trainer-lora", "Trainer, LoRA, checkpointing.", Trained("llama", adapters=1), checkpointing=True
)
TRAINER_RESUMED = control("trainer-resumed", "Trainer resumed.", Trained("gemma3", earlier_steps=1), resumed=True)
WHOLE = Pipeline("llama", steps=2)
STAGES = control("1f1b", "1F1B on 2 stages against one process.", WHOLE, stages=((0, 1), (2,)), micro_batches=2)
GPIPE = control(
    "gpipe",
    "GPipe on 3 stages against one process.",
    Pipeline("llama"),
    stages=((0,), (1,), (2,)),
    schedule="ScheduleGPipe",
    micro_batches=3,
    **BF16,
)
SERVED = control("generate", "generate.", Generated("qwen3"), **BF16)
STATIC = control("static-cache", "generate with a static against a dynamic cache.", Generated("llama"), cache="static")
CACHED = control("cached", "generate with a cache against none.", Generated("glm4", cache=""), cache="dynamic")
MERGED = control("merged", "generate with merged LoRA.", Generated("llama", adapters="apart"), adapters="merged")

# Megatron-Core.
MEGATRON_TP = control("tp", "2 tensor-parallel ranks against 1.", Megatron(), tp=2, **BF16)
MEGATRON_PP = control("pp", "2 stages and 3 micro-batches against 1.", Megatron(), pp=2, micro_batches=3)
MEGATRON_DP = control("dp-tp", "2 replicas against 2 tensor-parallel ranks.", Megatron(tp=2), tp=1, dp=2)
