import os
import shutil
import subprocess

import pytest


@pytest.fixture
def browse(tmp_path):
    """Runs a script beside some frames in Chromium, and returns the page that is left."""
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")

    def browse(measure, frames):
        (outer := tmp_path / "outer.html").write_text(
            f"<script>{measure}</script>{frames}", "utf-8"
        )
        flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
        flags += "disable-component-update disable-sync dump-dom"
        flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
        command = [
            browser,
            *(f"--{flag}" for flag in flags.split()),
            f"--user-data-dir={tmp_path}/u",
        ]
        shown = subprocess.run(
            [*command, outer.as_uri()], capture_output=True, text=True, timeout=200
        )
        return shown.stdout

    return browse
