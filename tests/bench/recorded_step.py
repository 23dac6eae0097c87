"""recorded_step.py TOOL WIDTH TOKENS STEPS FOLDER: prints the CPU seconds of each training step of a 4-layer Llama."""

import json
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import torch
import transformers

tool, (width, tokens, steps), folder = sys.argv[1], map(int, sys.argv[2:5]), Path(sys.argv[5])
torch.set_num_threads(1)
torch.manual_seed(0)
sizes = {"hidden_size": width, "intermediate_size": 11 * width // 4, "num_hidden_layers": 4, "num_attention_heads": 8}
model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=4 * width, use_cache=False, **sizes))
optimizer = torch.optim.AdamW(model.parameters())
batch = torch.randint(4 * width, (4, tokens // 4))
block, debugger = nullcontext(), None
if tool in ("drift", "idle"):
    import drift

    block = drift.record(folder, steps=range(steps) if tool == "drift" else [steps + 1])
elif tool != "plain":
    from msprobe.pytorch import PrecisionDebugger

    debugger = PrecisionDebugger(task=tool, level="mix", dump_path=str(folder))

seconds = []
with block:
    for _ in range(steps):
        start = time.process_time()
        if debugger:
            debugger.start(model=model)
        model(input_ids=batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if debugger:
            debugger.stop()
            debugger.step()
        seconds.append(time.process_time() - start)
print("seconds:", json.dumps(seconds))
