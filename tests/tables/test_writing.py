import csv
import io

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyarms.errors import InputError
from manyarms.files import check_writable, replacing
from manyarms.tables import csv_text, read_table, write_csv


def test_text_cannot_become_a_formula():
    cells = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "-2.5", "-1,5", "(+)-menthol"]
    written = [row[0] for row in csv.reader(io.StringIO(csv_text(pl.DataFrame({"=h": cells}))))]
    assert written == ["'=h", *(f"'{cell}" for cell in cells[:5]), *cells[5:]]


cell = st.text("=+-@'\",;a1é \n", min_size=1, max_size=6).filter(lambda text: text == text.strip())


@given(st.lists(cell, min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_what_is_written_reads_back(tmp_path_factory, cells, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    frame = pl.DataFrame({"=name": cells, "y": "-1.5"})
    write_csv(frame, path, separator)
    assert read_table(path, ["y"]).cells.equals(frame)


@pytest.mark.parametrize("fault", [ValueError, KeyboardInterrupt])
def test_a_write_that_stops_leaves_the_old_file_and_nothing_else(tmp_path, fault):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with pytest.raises(fault), replacing(path) as draft:
        draft.write_text("half")
        raise fault
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_a_folder_is_refused(tmp_path):
    for path in (tmp_path, tmp_path / "absent" / "a.csv"):
        with pytest.raises(InputError, match="cannot write"):
            write_csv(pl.DataFrame({"a": [1]}), path)


def test_a_read_only_folder_is_refused_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setattr("os.access", lambda *_: False)  # permissions do not bind root
    with pytest.raises(InputError, match="is read-only"):
        check_writable(tmp_path / "a.csv")
