#!/usr/bin/env bash
# The paper's four cascades and RED-CNN at 20 minutes each, then its comparison on the 3 mm test slices.
# Run from the repository's root. Models that exist already in $MODELS are reused.
set -euo pipefail
ct=../shared/data/ct
models=${MODELS:-build/paper}

options=()
for name in mlp cnn5 cnn10 cnn15 redcnn; do
  [ -d "$models/$name" ] || lowdose train --low $ct/train/low --full $ct/train/full \
    --recipe "benchmarks/paper/$name.toml" --validate L096 --minutes 20 --out "$models/$name"
  options+=(--model "$models/$name")
done
for low in "$ct"/test/low/*.nii.gz; do
  options+=(--low "$low" --full "$ct/test/full/${low##*/}")
done
lowdose evaluate "${options[@]}" --baseline bm3d:45 --baseline wnnm:40 --disc-slices 0 \
  --json "$models/results.json"
