"""What a shared trace gives away of the command line, and who may read a rewritten file."""

import os
import shlex
import stat

import pytest
from synthetic import training

from mxprof.capture.command_line import shown
from mxprof.commands import main


def show(arguments):
    return " ".join(shown("/opt/bin/python", ["train.py", *shlex.split(arguments)])[2:])


@pytest.mark.parametrize(
    "arguments",
    [
        "--epochs 3 --lr 1e-3 --batch-size=32 --hybridize --gpus 0,1 --shuffle True",
        "--model resnet50_v2 --optimizer=sgd --model-name bert-base",
        "--max-tokens 512 --top-p 0.9 --use-keypoints --tokenize --pin-memory --decode --passes 3",
        "--dtype float16 --kv-store device",
        "-b 64 -j4 -v -lr 0.1 --shape 3x224x224 --seed -1 -- 5",
        "optimizer.lr=0.1 BATCH_SIZE=8 +trainer.max_epochs=3",
    ],
)
def test_flags_and_plain_values_stay(arguments):
    assert show(arguments) == arguments


def test_a_file_stays_if_it_exists(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.rec").touch()
    assert show("--input train.rec --input absent --token train.rec") == (
        "--input train.rec --input *** --token ***"
    )


@pytest.mark.parametrize(
    "arguments, expected",
    [
        ("--password hush --epochs 3", "--password *** --epochs 3"),
        ("--pin 1234 -p 1234 --key=77 --db-pw 5", "--pin *** -p *** --key=*** --db-pw ***"),
        ("--password --hush --pass -hush", "--password *** --pass ***"),
        (
            "--pincode 1 --accessCode 2 --apiKeyId 3",
            "--pincode *** --accessCode *** --apiKeyId ***",
        ),
        ("--set db.password 1234 --epochs 3", "--set *** *** --epochs 3"),
        ("--anything hush hush", "--anything *** ***"),
        ("--account 123456789012", "--account ***"),
        ("-phush -uhush", "-p*** -u***"),
        ("--db=postgres://me:p@hush@db/x s3://id:a/hush@bucket", "--db=postgres://*** s3://***"),
        ("--data https://host/x?token=hush", "--data https://***"),
        ("--set=db.password=hush db.password=hush PIN=1234", "--set=*** db.password=*** PIN=***"),
        ("""--config '{"password": "hush"}' -H 'Authorization: hush'""", "--config *** -H ***"),
        ("aHVzaA== aHVzaDE= aHVzaA=1", "*** *** ***"),
        ("'--token hush' --model me:hush@host", "*** --model ***"),
    ],
)
def test_all_else_is_hidden(arguments, expected):
    assert show(arguments) == expected


def test_a_long_command_is_cut():
    assert 3000 < len(show("--flag 1 " * 100_000)) <= 4000


@pytest.mark.parametrize("command", ["merge", "report", "baseline", "export"])
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_a_rewritten_file_keeps_its_permissions(tmp_path, command, mode):
    trace, output = training().write(tmp_path / "profile.json"), tmp_path / "output.json"
    output.touch()
    output.chmod(mode)
    os.utime(output, (0, 0))
    assert main([command, str(trace), "-o", str(output)]) == 0
    status = output.stat()
    assert stat.S_IMODE(status.st_mode) == mode and status.st_size and status.st_mtime
