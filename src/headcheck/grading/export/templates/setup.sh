#!/usr/bin/env bash
# Gradescope runs this once, to build the image.
set -euo pipefail
cd "$(dirname "$0")"
apt-get update
apt-get install -y python3 python3-venv libseccomp2
python3 -m venv venv
install() { venv/bin/pip install --no-cache-dir --prefer-binary "$@"; }
# The instructor's PyTorch if this Python has it, else the newest that it has. What it needs comes with headcheck.
cpu=(--no-deps --index-url https://download.pytorch.org/whl/cpu)
install "${cpu[@]}" "torch==@torch@" || install "${cpu[@]}" torch || echo "Taking PyTorch from the usual index."
install @packages@"./@wheel@"
# Fail now, not at the first submission, if anything is amiss.
venv/bin/headcheck gradescope --assignment assignment.toml --out "$(mktemp -d)/again.zip"
