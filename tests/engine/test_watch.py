import signal
import time

import pytest

from tests.support import save_checkpoint, wait_until


def test_watch_follows_code_checkpoints_and_the_manifest_through_failures(built, original, tmp_path):
    log = tmp_path / "log"

    def after(edit):
        idle = log.read_text().count("Watching")
        edit()
        wait_until(lambda: log.read_text().count("Watching") > idle)
        return log.read_text().split("Watching")[idle]

    def write_in_halves():
        save_checkpoint(tmp_path / "new", 1)
        content = (tmp_path / "new").read_bytes()
        with (built.root / "policy.safetensors").open("wb", buffering=0) as file:
            file.write(content[:100])
            time.sleep(1)
            file.write(content[100:])

    with log.open("w") as file, built.start("watch", stderr=file) as process:
        try:
            wait_until(lambda: "Watching" in log.read_text())
            assert "no_such_name" in after(lambda: built.edit("drive.py", "0.25", "no_such_name"))
            after(lambda: built.edit("drive.py", "no_such_name", "0.75"))
            assert built.tick()["drive/torque"] == pytest.approx(3 * original.tick()["drive/torque"])
            assert "leapp.yaml:" in after(lambda: built.edit("leapp.yaml", "version", "versoin"))
            after(lambda: built.edit("leapp.yaml", "versoin", "version"))
            output = after(write_in_halves)
            assert "Refit" in output and "error" not in output
        finally:
            process.send_signal(signal.SIGTERM)
    assert built.build().work == {}
