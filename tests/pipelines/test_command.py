"""The commands `predict` and `ocr`."""

import json
import os
import subprocess
import sys
import time

import pytest
from PIL import Image

from pipelines.stand_ins import LINES, MODELS, page_of, photo_image
from support.suites import run_python
from torch_paddle_ops.__main__ import main
from torch_paddle_ops.pipelines.command.ranks import device_of_this_rank

pytestmark = pytest.mark.host

CLASSIFY = ["predict", str(MODELS / "classifier")]
OCR = ["ocr", f"--detector={MODELS}/text_detector", f"--recognizer={MODELS}/text_recognizer"]


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs it in this process and in an empty folder. It gives the exit status, or the message."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["torch_paddle_ops", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code

    return run


def records(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def save_photos(folder, count):
    folder.mkdir(parents=True)
    for number in range(count):
        photo_image(seed=number).save(folder / f"{number:03}.png")
    return [f"{folder.name}/{number:03}.png" for number in range(count)]


def save_document(path, texts):
    first, *others = (page_of(lines, size=(480, 240)) for lines in texts)
    first.save(path, save_all=True, append_images=others, resolution=144)


def test_ocr_of_folders_documents_and_a_bad_file(command, tmp_path):
    for name in ("scans/a", "scans/b", "scans/.cache"):
        (tmp_path / name).mkdir(parents=True)
        page_of(LINES[:2], angle=4).save(tmp_path / name / "page.PNG")
    save_document(tmp_path / "scans/letter.pdf", [LINES[:1], LINES[1:3]])
    (tmp_path / "scans/broken.jpg").write_bytes(b"junk")
    (tmp_path / "scans/notes.txt").write_text("no picture")

    inputs = ["scans", "scans/a/page.PNG", "missing.png"]
    assert command(*OCR, *inputs, "--out", "out/text.jsonl", "--draw", "out") == 1
    lines = records(tmp_path / "out/text.jsonl")
    assert [(each["file"], each["page"], each.get("texts")) for each in lines] == [
        ("scans/a/page.PNG", 1, LINES[:2]),
        ("scans/b/page.PNG", 1, LINES[:2]),
        ("scans/broken.jpg", None, None),
        ("scans/letter.pdf", 1, LINES[:1]),
        ("scans/letter.pdf", 2, LINES[1:3]),
        ("missing.png", None, None),
    ]
    assert "damaged" in lines[2]["error"]
    drawn = sorted(
        str(each.relative_to(tmp_path / "out/scans")) for each in tmp_path.rglob("*.drawn.png")
    )
    names = ["a/page.PNG", "b/page.PNG", "letter.pdf.page-1", "letter.pdf.page-2"]
    assert drawn == [f"{name}.drawn.png" for name in names]
    assert Image.open(tmp_path / "out/scans" / drawn[-1]).size == (480, 240)


def test_predict_writes_to_standard_output(command, tmp_path, capsysbinary):
    name = os.fsdecode(b"caf\xe9.png")
    photo_image().save(tmp_path / name)
    assert command(*CLASSIFY, name, "--option", "top_k=6") == 0
    output = capsysbinary.readouterr()
    (line,) = map(json.loads, output.out.splitlines())
    assert line["file"] == name and "鹿" in line["labels"]
    assert b"1/1" in output.err


def test_nothing_is_overwritten(command, tmp_path):
    save_photos(tmp_path / "in", 2)
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "half.jsonl").write_text('{"file": "a.png", "page": 1}')
    assert command(*CLASSIFY, "in", "--out", "out.jsonl", "--draw", "in") == 0

    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = contents()
    for arguments, message in [
        (["--out", "out.jsonl"], "pass --resume"),
        (["--draw", "in"], "pass --resume"),
        (["--out", "in/000.png", "--resume"], "one of the pictures"),
        (["--out", "notes.txt", "--resume"], "no result of this command"),
        (["--resume"], "needs the --out"),
        (["--out", "half.jsonl"], "pass --resume"),
        (["--out", "new.jsonl", "--resume", "--draw", "in"], "another folder as --draw"),
        (["--out", "new.jsonl", "--draw", "notes.txt"], "File exists"),
        (["--option", "device=cuda"], "an argument of its own"),
        (["--device", "cuda:99"], "cannot be used"),
        (["--out", "new.jsonl", "--option", "topk=1"], "no option 'topk'"),
        (["--out", "new.jsonl", "--draw", "new", "--font", "missing.ttf"], "could not be opened"),
    ]:
        assert message in command(*CLASSIFY, "in", *arguments)
    assert command(*CLASSIFY, "in", "--out", "out.jsonl", "--draw", "in", "--resume") == 0
    os.chdir("in")
    assert "where it began" in command(*CLASSIFY, ".", "--out", "../out.jsonl", "--resume")
    assert contents() == before


def test_resume_from_any_byte(command, tmp_path):
    save_photos(tmp_path / "in", 1)
    save_document(tmp_path / "in/book.tif", [LINES[:1]] * 3)
    (tmp_path / "in/bad.png").write_bytes(b"")
    out = tmp_path / "out.jsonl"
    arguments = [*CLASSIFY, "in", "--out", out, "--batch-size=1"]
    assert command(*arguments) == 1
    whole = out.read_bytes()
    line_ends = [place + 1 for place, byte in enumerate(whole) if byte == ord("\n")]
    for length in [0, 4, *line_ends, *(end - 1 for end in line_ends), line_ends[2] + 30]:
        out.write_bytes(whole[:length])
        assert command(*arguments, "--resume") == 1
        assert out.read_bytes() == whole


def test_resume_after_a_kill(command, tmp_path):
    names, out = save_photos(tmp_path / "in", 600), tmp_path / "out.jsonl"
    arguments = [*CLASSIFY, "in", "--out", out, "--draw", "drawn"]
    with subprocess.Popen([sys.executable, "-m", "torch_paddle_ops", *arguments]) as process:
        while process.poll() is None and not (out.exists() and out.stat().st_size):
            time.sleep(0.002)
        process.kill()
    assert 0 < out.read_bytes().count(b"\n") < len(names)
    assert command(*arguments, "--resume") == 0
    assert [each["file"] for each in records(out)] == names
    assert len([Image.open(each).verify() for each in tmp_path.glob("drawn/*.png")]) == len(names)


def test_two_ranks_share_the_pictures_and_a_bad_one_stops_neither(command, tmp_path):
    names = save_photos(tmp_path / "in", 4)
    (tmp_path / names[0]).write_bytes(b"junk")
    first, *others = [photo_image(600, 600)] * 150
    first.save(tmp_path / names[1], "PDF", save_all=True, append_images=others)
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    arguments = [*CLASSIFY, "in", "--out", "out.jsonl", "--device=cpu"]
    run = run_python(*torchrun, "-m", "torch_paddle_ops", *arguments, cwd=tmp_path, check=False)
    assert run.returncode == 1
    assert command(*arguments, "--out=alone.jsonl") == 1
    together, alone = (records(tmp_path / name) for name in ("out.jsonl", "alone.jsonl"))
    assert len(together) == 153
    assert {(each["file"], each["page"]) for each in together} == {
        (each["file"], each["page"]) for each in alone
    }


def test_each_rank_takes_its_own_gpu(monkeypatch):
    assert device_of_this_rank("cuda") == "cuda"
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    assert [device_of_this_rank(each) for each in (None, "cuda", "cpu")] == [
        "cuda:1",
        "cuda:1",
        "cpu",
    ]
