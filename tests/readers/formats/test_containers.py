"""Compressed files, zip archives and records of fixed width."""

import bz2
import gzip
import lzma
import tempfile
import zipfile
from functools import partial

import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from helpers import DDI, counts_read, spec_of, warnings_of, zipped

import hushtab
from hushtab import limits

FRAME = pd.DataFrame({"sex": ["F", "M", "F"], "age": [30, 41, 30]})
SEX = {"sex": {"values": ["F", "M"]}}
RIGHT = {"sex": {"F": 2, "M": 1}}
PACKERS = {
    ".gz": gzip.compress,
    ".bz2": partial(bz2.compress, compresslevel=1),
    ".xz": lzma.compress,
    ".zst": partial(pa.compress, codec="zstd", asbytes=True),
    ".zip": zipped,
}
WRITERS = {
    "d.csv": partial(FRAME.to_csv, index=False),
    "d.jsonl": partial(FRAME.to_json, orient="records", lines=True),
    "d.parquet": FRAME.to_parquet,
    "d.xlsx": partial(FRAME.to_excel, index=False),
    "d.dta": FRAME.to_stata,
    "d.sav": lambda path: pyreadstat.write_sav(FRAME, str(path)),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("suffix", PACKERS)
def test_every_format_in_every_container(name, suffix, tmp_path, monkeypatch):
    WRITERS[name](tmp_path / name)
    content = (tmp_path / name).read_bytes()
    packed = zipped(content, name) if suffix == ".zip" else PACKERS[suffix](content)
    (tmp_path / f"{name}{suffix}").write_bytes(packed)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    assert counts_read(SEX, tmp_path / f"{name}{suffix}") == RIGHT
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_container_is_known_by_its_bytes_and_refused_if_cut_short(suffix, tmp_path):
    packed = PACKERS[suffix](FRAME.to_csv().encode())
    (tmp_path / "download").write_bytes(packed)
    assert counts_read(SEX, tmp_path / "download") == RIGHT
    (tmp_path / "download").write_bytes(packed[:-9])
    with pytest.raises(hushtab.DataError, match="damaged"):
        counts_read(SEX, tmp_path / "download")


def test_a_zip_must_hold_one_data_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "d.zip", "w") as archive:
        for name in ("README.txt", "__MACOSX/._d.tsv", "x/guide.pdf", "x/"):
            archive.writestr(name, "")
        archive.writestr("x/d.tsv", FRAME.to_csv(sep="\t", header=False, index=False))
    assert counts_read(SEX, tmp_path / "d.zip", names=["sex", "age"]) == RIGHT
    with zipfile.ZipFile(tmp_path / "d.zip", "a") as archive:
        archive.writestr("more.csv", "sex\nF")
    with pytest.raises(hushtab.DataError, match=r"2 data files, 'x/d.tsv', 'more.csv'"):
        counts_read(SEX, tmp_path / "d.zip")


@pytest.mark.parametrize("pack", [zipped, gzip.compress], ids=["streamed", "copied"])
def test_too_great_an_expansion_is_refused(pack, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION", 10**6)
    start = b"sex\n" if pack is zipped else b"PAR1"
    (tmp_path / "d").write_bytes(pack(start + b"F\n" * 10**6))
    with pytest.raises(hushtab.DataError, match="over 200 times its size"):
        counts_read(SEX, tmp_path / "d")


LINES = "2020 1 12345\r\n\r\n2020é2-00050\r\n202101\r\n"
FIXED = {"YEAR": {"min": 2020, "max": 2021}, "SEX": {"values": [1, 2]}}
FIXED_RIGHT = {"YEAR": {"2020": 2, "2021": 1}, "SEX": {"1": 2, "2": 1}}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_widths(encoding, tmp_path):
    (path := tmp_path / "d.txt").write_bytes(LINES.encode(encoding))
    assert counts_read(FIXED, path, names=["YEAR", "x", "SEX"], widths=[4, 1, 1]) == FIXED_RIGHT
    path.write_bytes(f"YEARxSEX\n{LINES}".replace(" 1", " 1  ").encode(encoding))
    assert counts_read({"YEAR": FIXED["YEAR"]}, path, widths=[4, 1, 3])["YEAR"]["2020"] == 2
    assert "widths" in warnings_of(FIXED, path, names=["YEAR", "SEX"])
    with pytest.raises(hushtab.SpecError, match="2 names but 1 widths"):
        spec_of(FIXED, input={"names": ["YEAR", "SEX"], "widths": [4]})


def test_a_ddi_codebook_gives_places_and_implied_decimals(tmp_path):
    (tmp_path / "d.dat.gz").write_bytes(gzip.compress(LINES.encode("cp1252")))
    (tmp_path / "d.xml").write_text(DDI)
    pay = {"PAY": {"edges": [-0.5, -0.49, 123.45, 123.46], "other": "?"}}
    found = counts_read(FIXED | pay, tmp_path / "d.dat.gz", dictionary="d.xml")
    assert found == FIXED_RIGHT | {"PAY": {"[-0.5, -0.49)": 1, "[123.45, 123.46)": 1, "?": 1}}
    for text, cause in ((DDI.replace("rectangular", "hierarchical"), "rectangular"), ("<", "DDI")):
        (tmp_path / "d.xml").write_text(text)
        with pytest.raises(hushtab.DataError, match=cause):
            counts_read(FIXED, tmp_path / "d.dat.gz", dictionary="d.xml")
