"""One bank from several processes."""

import os
import signal
import socket
import subprocess
import sys
import time

import pytest
import torch
from conftest import class_folders, contents, pausing_tta

from tta_lib.encode import ranks, survey


@pytest.fixture
def encode(tta, clip_folder, tmp_path):
    pets = class_folders(tmp_path / "pets", each=90)  # five shards
    command = ["encode", pets, "--backbone", clip_folder, "--views", 3, "--no-flip"]
    command += ["--device", "cpu", "--out"]
    assert tta(*command, tmp_path / "expected")[0] == 0
    return [*map(str, command), str(tmp_path / "bank")]


def torchrun(*program):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = ["--master-addr", "127.0.0.1", "--master-port", str(free.getsockname()[1])]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *address]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*command, *map(str, program)], **pipes)


def test_two_ranks_make_the_single_process_bank(encode, tmp_path):
    with torchrun("-m", "tta_lib", *encode) as job:
        output, errors = job.communicate()
    assert job.returncode == 0, errors
    assert "270 images" in output and "rank 1" in errors
    assert contents(tmp_path / "bank") == contents(tmp_path / "expected")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_job_with_one_rank_killed_resumes(encode, tmp_path):
    bank = tmp_path / "bank"
    (tmp_path / "pausing.py").write_text(pausing_tta(3))  # rank 1's second shard
    with torchrun(tmp_path / "pausing.py", *encode) as job:
        paused = next(line for line in job.stdout if line.startswith("paused"))
        deadline = time.monotonic() + 60
        while not (bank / "shard-00000.safetensors").exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        os.kill(int(paused.split()[1]), signal.SIGKILL)
        job.communicate()
    assert job.returncode != 0 and list(bank.glob(".shard-00003*"))
    finished = {path: path.stat().st_mtime_ns for path in bank.glob("shard-*")}

    with torchrun("-m", "tta_lib", *encode) as job:
        assert job.communicate() and job.returncode == 0
    assert contents(bank) == contents(tmp_path / "expected")
    assert len(finished) >= 2 and all(p.stat().st_mtime_ns == t for p, t in finished.items())


def test_each_rank_writes_its_own_shards_and_any_count_can_finish(
    tta, refused, encode, monkeypatch, tmp_path
):
    bank = tmp_path / "bank"
    bank.mkdir()
    (bank / ".shard-00000.safetensors.0.partial").touch()  # rank 0 may be writing it
    with monkeypatch.context() as patch:
        patch.setenv("RANK", "1")
        patch.setenv("WORLD_SIZE", "3")
        assert "rank 1 of 3 is done, and others are not" in tta(*encode)[1]
        assert sorted(path.name[:12] for path in bank.glob("*shard-*")) == [
            ".shard-00000",
            "shard-00001.",
            "shard-00004.",
        ]
        assert "different settings" in refused(*encode, "--seed", 1)
        with ranks.writing_as(ranks.Rank(1, 2), bank):
            assert "Another `tta encode` is writing" in refused(*encode)
        patch.setenv("RANK", "3")
        assert "RANK=3, WORLD_SIZE=3" in refused(*encode)
    assert tta(*encode)[0] == 0
    assert contents(bank) == contents(tmp_path / "expected")


def test_ranks_share_the_checking_of_the_images(tta, encode, monkeypatch, tmp_path):
    checked, read = [], survey.content_hash
    monkeypatch.setattr(survey, "content_hash", lambda file: checked.append(file) or read(file))
    monkeypatch.setenv("WORLD_SIZE", "3")
    for number in (1, 0, 2):
        monkeypatch.setenv("RANK", str(number))
        assert tta(*encode)[0] == 0
    assert len(checked) == 270 and checked[0].name == "064.png"  # its own part comes first
    assert contents(tmp_path / "bank") == contents(tmp_path / "expected")


def test_each_rank_takes_its_own_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    chosen = [ranks.Rank(6, 8, 2).device(name) for name in ("auto", "cuda", "cuda:1", "cpu")]
    assert chosen == ["cuda:2", "cuda:2", "cuda:1", "cpu"]
