"""`stoker verify`."""

import json
import os
import pty
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from messy import bad_files, damaged_near_its_end, encoded, write_files, write_tar
from PIL import Image

from stoker import _core

COMMAND = [Path(_core.__file__).parent / "bin" / "stoker", "verify"]
ODD_NAME = b'b/"quoted"\n\x1b[2J\xe9.jpg'


def run(*arguments, python=sys.executable, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    variables = os.environ | {"STOKER_PILLOW_PYTHON": python}
    return subprocess.run([*COMMAND, *arguments], env=variables, text=True, timeout=300, **options)


def report_on(*arguments, status=1, **options):
    result = run(*arguments, "--json", **options)
    assert result.returncode == status, result.stderr
    report = json.loads(result.stdout)
    counts = [report[name] for name in ("sound", "bad", "unreadable", "unchecked")]
    assert sum(counts) == report["samples"] and report["ok"] == (status == 0)
    return report


def kinds(report):
    return [(problem["kind"], problem["file"]) for problem in report["problems"]]


def sideways():
    exif = Image.Exif()
    exif[0x112] = 6
    return encoded(exif=exif)


@pytest.fixture(scope="module")
def dirty(tmp_path_factory):
    """The root, and the words for each bad file."""
    root = tmp_path_factory.mktemp("dirty")
    bad = {f"a/{name}.jpg": pair for name, pair in bad_files().items()}
    bad["c/late.jpg"] = damaged_near_its_end(), "damaged"
    files = {name: content for name, (content, _) in bad.items()}
    files |= dict.fromkeys((f"b/{number}.jpg" for number in range(200)), encoded(size=(8, 8)))
    files |= {"c/turned.jpg": sideways(), "c/png.jpg": encoded("PNG"), "c/1.bmp": encoded("BMP")}
    write_files(root, files | {"c/notes.txt": b""})
    return root, {name: bad[name][1] for name in sorted(bad)}


def test_a_folder_has_all_its_problems_listed_in_order(dirty):
    root, bad = dirty
    report = report_on(root)
    assert report == report_on(root, "--threads", "7")
    assert kinds(report) == [("bad_image", name) for name in bad]
    for problem in report["problems"]:
        assert problem["message"].startswith(f"{root}/{problem['file']} ")
        assert bad[problem["file"]] in problem["message"]
    assert [problem["index"] for problem in report["problems"]] == [*range(9), 210]
    assert (report["kind"], report["classes"], report["exif_rotated"]) == ("folder", 3, 1)
    assert report["formats"] == {"JPEG": 201, "PNG": 1, "BMP": 1}
    assert report["bytes"] == sum(path.stat().st_size for path in root.glob("*/*"))
    assert [".txt" in warning for warning in report["warnings"]] == [True]

    result = run(root)
    lines = result.stdout.splitlines()
    assert result.returncode == 1 and result.stderr == f"Warning: {report['warnings'][0]}\n"
    assert lines[: len(bad)] == [problem["message"] for problem in report["problems"]]
    assert "10 problems. Of the images, 203 are sound, 10 bad." in lines
    assert "1 BMP, 201 JPEG, 1 PNG" in result.stdout and "exif_transpose=True" in result.stdout


def test_a_packs_marked_entries_are_the_folders_bad_files(dirty, make_pack):
    root, _ = dirty
    report = report_on(make_pack(root, "--keep-bad"))
    assert kinds(report) == kinds(report_on(root))
    assert (report["kind"], report["formats"]["tiles"], report["exif_rotated"]) == ("pack", 201, 1)


def test_sound_data_has_no_problems(folder, pack):
    for path in (folder, pack):
        assert report_on(path, status=0)["sound"] == 50
        assert run(path).stdout.endswith("No problems.\n")


def test_a_packs_damage_is_listed_by_shard_and_sample(folder, make_pack):
    pack = make_pack(folder, "--shard-samples", "10")
    shards = sorted(pack.glob("*.tar"))
    shards[0].unlink()
    os.truncate(shards[2], 1024)
    with tarfile.open(shards[4]) as tar:
        member = max(tar.getmembers(), key=lambda member: member.size)
    content = bytearray(shards[4].read_bytes())
    content[member.offset_data + 100] ^= 1
    shards[4].write_bytes(content)

    report = report_on(pack)
    *of_shards, of_sample = report["problems"]
    for problem, shard in zip(of_shards, shards[::2], strict=True):
        assert problem["kind"] == "shard" and str(shard) in problem["message"]
    assert of_sample["index"] >= 40 and "checksum" in of_sample["message"]
    assert report["sound"] == 29

    os.truncate(pack / "index.bin", 100)
    report = report_on(pack)
    assert report["kind"] is None and "index.bin" in report["problems"][0]["message"]


def test_tars_have_their_faults_and_their_images_listed(tmp_path):
    sample = {"0.jpg": sideways(), "0.cls": b"1"}
    write_tar(tmp_path / "0.tar", sample | {"1.jpg": b"<html>", "1.cls": b"2"})
    write_tar(tmp_path / "1.tar", sample | {"1.jpg": encoded(), "1.cls": b"cat"})
    write_tar(tmp_path / "2.tar", sample)
    with tarfile.open(tmp_path / "2.tar") as tar:
        os.truncate(tmp_path / "2.tar", tar.getmember("0.cls").offset_data + 512)

    report = report_on(tmp_path)
    assert report == report_on(tmp_path / "{0..2}.tar")
    assert [kind for kind, _ in kinds(report)] == ["shard", "shard", "bad_image"]
    for problem, name in zip(report["problems"], ("1.tar", "2.tar", "0.tar"), strict=True):
        assert name in problem["message"]
    assert (report["kind"], report["exif_rotated"]) == ("tars", 3)


@pytest.mark.parametrize(
    ("names", "cut", "into", "whole"),
    [
        ("0.jpg 0.cls 1.jpg 1.cls 2.jpg 2.cls", "2.jpg", 100, 2),
        ("0.jpg 0.cls 1.jpg 1.cls 2.jpg 2.cls", "1.cls", 0, 2),
        ("0.jpg 1.jpg 2.jpg 0.cls 1.cls 2.cls", "1.cls", -512, 3),
        ("0.jpg 1.jpg 2.jpg 0.cls 1.cls 2.cls", "2.jpg", 100, 2),
        ("0.cls 1.cls 2.cls 1.jpg 0.jpg 2.jpg", "0.jpg", 100, 1),
    ],
)
def test_a_cut_tar_is_one_problem_and_its_whole_images_are_checked(
    tmp_path, names, cut, into, whole
):
    write_tar(tmp_path / "a.tar", {"0.jpg": encoded(), "0.cls": b"1"})
    files = {name: b"1" if "cls" in name else encoded() for name in names.split()}
    path = tmp_path / "b.tar"
    write_tar(path, files | {"1.jpg": b"<html>"})
    with tarfile.open(path) as tar:
        os.truncate(path, tar.getmember(cut).offset_data + into)

    report = report_on(tmp_path)
    assert kinds(report) == [("shard", None), ("bad_image", "1.jpg")]
    assert (report["samples"], report["sound"]) == (1 + whole, whole)


def test_a_folder_without_classes_is_checked_too(tmp_path):
    write_files(tmp_path, {"1.jpg": encoded(), "2.JPG": b"", "._1.jpg": b"", "labels.csv": b""})
    (tmp_path / "3.jpg").symlink_to("nowhere")
    report = report_on(tmp_path)
    assert kinds(report) == [("bad_image", "2.JPG"), ("io_error", "3.jpg")]
    assert "labels.csv" in report["warnings"][0]


@pytest.mark.skipif(sys.platform != "linux", reason="needs names that are not UTF-8")
def test_any_name_stays_text(tmp_path):
    write_files(tmp_path, {os.fsdecode(ODD_NAME): b"\x1b[2J\xff"})
    assert kinds(report_on(tmp_path)) == [("bad_image", r'b/"quoted"\x0a\x1b[2J\xe9.jpg')]
    assert all(line.isprintable() for line in run(tmp_path).stdout.split("\n"))


def test_without_pillow_its_files_are_unchecked_and_not_bad(tmp_path):
    write_files(tmp_path, {f"a/{number}.bmp": encoded("BMP") for number in range(5)})
    report = report_on(tmp_path, python=shutil.which("false"), status=2)
    assert (report["unchecked"], report["bad"]) == (5, 0)
    assert kinds(report) == [("no_decoder", "a/0.bmp")]
    assert "pip install Pillow" in report["problems"][0]["message"]


def test_what_is_no_dataset_is_wrong_usage(tmp_path):
    for arguments in ([tmp_path], [tmp_path / "absent"], [], [tmp_path, "--threads", "0"]):
        result = run(*arguments)
        assert (result.returncode, result.stdout) == (2, "") and result.stderr, arguments
    assert "stoker verify imagenet/train" in run("--help").stdout


def test_progress_shows_on_a_terminal(folder):
    ours, theirs = pty.openpty()
    try:
        assert run(folder, stderr=theirs).returncode == 0
        os.write(theirs, b"!")
        shown = b""
        while not shown.endswith(b"!"):
            shown += os.read(ours, 4096)
        assert re.search(rb"Checked \d+ of 50", shown)
    finally:
        os.close(ours)
        os.close(theirs)
