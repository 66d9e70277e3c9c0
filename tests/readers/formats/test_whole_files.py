"""Every row of a file, folder or frame is read, or the reader says why not."""

import bz2
import datetime
import decimal
import gzip
import io
import lzma
import socket
import zipfile

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import hushtab
from hushtab.errors import DataError
from hushtab.readers.formats.containers import zstd

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PRIVACY = {"epsilon": 1, "delta": 1e-6}
PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd.compress}
ROWS = b"3\n4\n" * 10


def checked(data, column=None, **keys):
    columns = {"x": column or {"min": 0, "max": 9}}
    spec = {"privacy": PRIVACY, "columns": columns, "tables": [{"all": 1}], **keys}
    return hushtab.check(hushtab.Spec.from_dict(spec), data)


def write_part(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"x": [1, 2, 3]}), path)


def test_a_folder_gives_parts_of_any_name_and_behind_links(tmp_path):
    folder = tmp_path / "table"
    for name in ("0001_0", "A.PQ", "_day=1/b.parquet", "_metadata", "_temporary/0/c.parquet"):
        write_part(folder / name)
    write_part(tmp_path / "elsewhere" / "d")
    (folder / "linked").symlink_to(tmp_path / "elsewhere")
    (folder / "loop").symlink_to(folder)
    (folder / "README.txt").write_text("About this table")
    assert checked(folder)["rows"] == 12
    write_part(folder / "_late.parquet")
    with pytest.warns(RuntimeWarning, match="_late.parquet"):
        checked(folder)
    (folder / "more.csv").write_text("x\n1\n")
    with pytest.raises(DataError, match=r"more\.csv is not Parquet"):
        checked(folder)


@pytest.mark.parametrize("suffix", PACKERS)
def test_every_compressed_stream_is_read_and_other_bytes_are_refused(tmp_path, suffix):
    path, pack = tmp_path / f"a.csv.{suffix}", PACKERS[suffix]
    first = pack(b"x\n" + ROWS)
    for padding in (b"", bytes(4), bytes(200_000)):
        path.write_bytes(first + padding + pack(ROWS) + padding)
        assert checked(path)["rows"] == 40
    for rest in (ROWS, b"3", bytes(8) + ROWS, pack(ROWS)[:-5], b"?" + pack(ROWS)):
        path.write_bytes(first + rest)
        with pytest.raises(DataError, match="damaged"):
            checked(path)


def test_bytes_outside_a_zip_archive_are_refused(tmp_path):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("a.csv", b"x\n" + ROWS)
    for rest in (ROWS, packed.getvalue()):
        (tmp_path / "a.zip").write_bytes(packed.getvalue() + rest)
        with pytest.raises(DataError, match="outside its zip"):
            checked(tmp_path / "a.zip")


def test_a_file_url_is_read_and_a_remote_one_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    path = tmp_path / "two words.csv"
    path.write_bytes(b"x\n" + ROWS)
    assert checked(path.as_uri())["rows"] == 20
    for start in ("s3://", "gs://", "https://", "file://"):
        with pytest.raises(DataError, match="only local files") as refusal:
            checked(f"{start}bucket.invalid/a.csv?signature=hidden")
        assert "hidden" not in str(refusal.value)


def test_a_header_that_is_not_utf8_brings_a_hint(tmp_path):
    path = tmp_path / "a.csv"
    path.write_bytes("地区,n\n東京,1\n".encode("cp932"))
    with pytest.raises(DataError, match="name its encoding"):
        checked(path)
    path.write_bytes("town,n\n東京,1\n".encode("cp932"))
    with pytest.raises(DataError) as refusal:
        checked(path)
    assert "name its encoding" not in str(refusal.value)


def encoded(values):
    return pa.DictionaryArray.from_arrays(pa.array([0, 1], pa.int8()), values)


FIVES = [
    pc.run_end_encode(pa.array([1, 5, 5])).slice(1),
    pc.run_end_encode(pa.array(["5", "5"])),
    pa.array([5.0, 5.0], pa.float32()).cast(pa.float16()),
    pa.array(["5", "5"], pa.string_view()),
    pa.array([b"5", b"5"], pa.binary(1)),
    pa.array([decimal.Decimal(5)] * 2, pa.decimal256(40, 2)),
    pa.array([decimal.Decimal(5)] * 2, getattr(pa, "decimal32", pa.decimal128)(5, 2)),
]
MOMENTS = [datetime.datetime(2024, 4, 1)] * 2
OTHERS = [
    pa.nulls(2),
    pa.array([1, None], pa.time64("ns")),
    pa.array([1, None], pa.duration("ns")),
    pa.array([(1, 2, 3), None], pa.month_day_nano_interval()),
    pa.array([[1], None], pa.list_view(pa.int8())),
    pa.array([[1], [2]], pa.list_(pa.int8(), 1)),
    pa.array([{"a": 1}, None]),
    pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())),
    pa.array(MOMENTS, pa.timestamp("s", "-05:00")),
    pa.array(MOMENTS, pa.timestamp("s", "Nowhere/Town")),
    pa.UnionArray.from_sparse(
        pa.array([0, 1], pa.int8()), [pa.array([1, 2]), pa.array(["a", "b"])]
    ),
]


def in_each_role(frame):
    yield lambda: checked(frame)
    yield lambda: checked(frame, {"values": ["a", "5"]})
    yield lambda: checked(frame, {"dates": "month", "min": 2024, "max": 2024})
    yield lambda: checked(frame, {"ticks": ["a", "5"]})
    yield lambda: checked(frame, privacy=PRIVACY | {"unit": "y", "max_rows": 1})
    tables = [{"by": ["x"], "statistics": ["mean(y)"]}]
    yield lambda: checked(frame, measures={"y": {"min": 0, "max": 9}}, tables=tables)


@pytest.mark.parametrize("cells", FIVES + OTHERS, ids=lambda cells: str(cells.type))
def test_any_arrow_type_gives_values_or_names_the_column(cells):
    refusals, plain = [], pa.table({"x": [5, 5]})
    for form in (cells, encoded(cells)):
        table = pa.table({"x": form, "y": form})
        if any(cells is five for five in FIVES):
            assert checked(table, {"min": 5, "max": 5}) == checked(plain, {"min": 5, "max": 5})
        for frame in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
            for check in in_each_role(frame):
                try:
                    check()
                except DataError as error:
                    refusals.append(str(error))
    assert all('"x"' in text or '"y"' in text for text in refusals)


def test_polars_types_that_arrow_lacks():
    wide = pl.Series([5, 2**100], dtype=pl.Int128)
    frame = pl.DataFrame({"x": wide, "y": wide})
    same = pd.DataFrame(frame.to_dict(as_series=False), dtype=object)
    for check, expected in zip(in_each_role(frame), in_each_role(same), strict=True):
        assert check()["rows"] == expected()["rows"]
    with pytest.raises(DataError, match='column "x" has the type'):
        checked(pl.DataFrame({"x": pl.Series([[5]], dtype=pl.List(pl.Int128))}))
    with pytest.raises(DataError, match="frame cannot be read"):
        checked(pl.LazyFrame({"x": ["a"]}).cast(pl.Int8))
