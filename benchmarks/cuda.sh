#!/usr/bin/env bash
# Everything that needs a GPU: the CUDA tests, then the speed table. Arguments go to benchmarks.speed.
set -euo pipefail
cd "$(dirname "$0")/.."
weights=${VCN_WEIGHTS:-out-sd15}
[ -d "$weights" ] || python -m benchmarks.architectures sd15 "$weights"
python -m pytest -q -k cuda tests/models tests/methods/paint
python -m benchmarks.speed "$weights" --size 512x512 --shots drift:0:240 --batches 1 8 16 "$@"
