"""Timings beside the peers. Run one with `python dev.py bench NAME`."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
