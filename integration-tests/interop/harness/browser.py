"""Headless Chromium, with its own traffic to the outside turned off."""

import os
import subprocess
import tempfile
from pathlib import Path

QUIET = ["gpu", "quic", "background-networking", "component-update", "sync"]


def chromium(page: Path, *options: str) -> str:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        flags = ["--headless", "--no-first-run", f"--user-data-dir={profile}", *(f"--disable-{part}" for part in QUIET)]
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
        command = ["chromium", *flags, *as_root, *options, page.as_uri()]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
