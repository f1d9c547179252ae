import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_from_the_source_archive_holds_the_whole_package(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    sources = (path for path in (ROOT / "src").rglob("*") if path.is_file())
    wanted = [path.relative_to(ROOT / "src") for path in sources if "__pycache__" not in path.parts]
    assert [path for path in wanted if not (tmp_path / "site" / path).exists()] == []
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    command = [sys.executable, "-m", "manyarms", "--version"]
    assert subprocess.check_output(command, env=environment, cwd=tmp_path).strip()[:1].isdigit()
