#!/bin/sh
# Makes the three recordings anew. It needs a built drift, and a `python` that has PyTorch.
set -eu
cd "$(dirname "$0")"
drift=../../build/drift
export OMP_NUM_THREADS=1

rm -rf good bad checked
$drift record -o good -- python train.py
$drift record -o bad -- python -m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 train.py --bf16 --bug
$drift record -o checked --check -- python train.py --bf16

# Frames name their files in full, and these should not tell where they were made.
sed -i -E -e 's,"[^"]*/site-packages/,"/home/user/venv/lib/python3/site-packages/,g' \
    -e 's,"([^"]*/)?train\.py","/home/user/train/train.py",g' ./*/step*/rank*/recording.json
