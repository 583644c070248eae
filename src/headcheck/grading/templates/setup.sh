#!/usr/bin/env bash
# Gradescope runs this once, to build the image.
set -euo pipefail
cd "$(dirname "$0")"
apt-get update
apt-get install -y python3 python3-venv libseccomp2
python3 -m venv venv
venv/bin/pip install --no-cache-dir "torch==@torch@" --index-url https://download.pytorch.org/whl/cpu
venv/bin/pip install --no-cache-dir "./@wheel@"
# Fail now, not at the first submission, if anything is amiss.
venv/bin/headcheck new --assignment assignment.toml --out "$(mktemp -d)/model.py"
