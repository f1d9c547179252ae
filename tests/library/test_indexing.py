"""Tables in every form become the library that a catalogue in memory would be."""

import gzip
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest

import manyarms as ma
from manyarms.library import Library, building, cutting, index, keys, repeats, survey
from manyarms.library.site import building_site
from manyarms.tables import read_features, read_table, streams


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_same_features(library, read):
    ours = library.part(np.arange(len(library)))
    for name in ("number_names", "category_names", "id_name", "sparse_blocks"):
        assert getattr(ours, name) == getattr(read, name)
    assert np.array_equal(ours.numbers, read.numbers)
    for at in range(len(read.levels)):
        texts = [np.array(it.levels[at])[it.codes[:, at]] for it in (ours, read)]
        assert np.array_equal(*texts)
    assert read.sparse is None or (ours.sparse != read.sparse).nnz == 0
    assert read.ids is None or ours.ids.equals(read.ids)


def smi(frame):
    return frame.select("smiles", "id").write_csv(separator=" ", include_header=False).encode()


FORMS = {
    "a.csv": lambda frame: frame.write_csv().encode(),
    "a.csv.gz": lambda frame: gzip.compress(frame.write_csv(line_terminator="\r\n").encode()),
    "titled.csv": lambda frame: b"Stock list\n\n" + frame.write_csv(quote_style="always").encode(),
    "german.csv": lambda frame: frame.write_csv(separator=";", decimal_comma=True).encode(),
    "wide.txt": lambda frame: frame.write_csv(separator="\t").encode("utf-16"),
    "a.smi": smi,
    "a.smi.gz": lambda frame: gzip.compress(smi(frame)),
    "bare.smi": lambda frame: "\n".join(frame["smiles"]).encode(),
    "a.parquet": None,
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_features_that_it_does_in_memory(name, molecules, tmp_path):
    frame, path = molecules(700), tmp_path / name
    frame.write_parquet(path) if FORMS[name] is None else path.write_bytes(FORMS[name](frame))
    library = index(path, tmp_path / "a.arms")
    assert len(library.starts) > 5
    assert_same_features(library, read_features(path))
    assert {it.name for it in tmp_path.iterdir()} == {name, "a.arms"}


def test_how_the_input_is_read_does_not_change_the_digest(molecules, tmp_path, monkeypatch):
    frame = molecules(500)
    frame.write_csv(tmp_path / "a.csv")
    (tmp_path / "b.csv.gz").write_bytes(FORMS["a.csv.gz"](frame))
    digest = index(tmp_path / "a.csv", tmp_path / "a.arms").digest
    monkeypatch.setattr(streams, "PIECE_BYTES", 1 << 20)
    assert index(tmp_path / "b.csv.gz", tmp_path / "b.arms").digest == digest
    frame.with_columns(price=pl.col("price").reverse()).write_csv(tmp_path / "c.csv")
    assert index(tmp_path / "c.csv", tmp_path / "c.arms").digest != digest


def test_several_files_are_joined_by_their_columns_names(molecules, tmp_path):
    frame = molecules(400)
    frame[:150].write_csv(tmp_path / "a.csv")
    frame[150:].select(reversed(frame.columns)).write_parquet(tmp_path / "b.parquet")
    paths = [tmp_path / "a.csv", tmp_path / "b.parquet"]
    assert_same_features(index(paths, tmp_path / "a.arms"), read_features(frame))
    frame[150:].drop("price").write_parquet(paths[1])
    with pytest.raises(ma.InputError, match=r"b.parquet and .*a.csv do not both have price"):
        index(paths, tmp_path / "b.arms")


def test_a_sorted_table_is_judged_by_a_sample_and_keeps_every_level(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 100)
    rows = np.arange(1200)
    frame = pl.DataFrame(
        {
            "k": rows + 1,
            "base": [f"base {at // 400}" for at in rows],
            "salt": ["rare" if at == 1190 else f"salt {at // 100 % 4}" for at in rows],
            "temp": [20.5 if at == 1100 else at % 100 for at in rows],
        },
        strict=False,
    )
    frame.write_csv(tmp_path / "a.csv")
    library = index(tmp_path / "a.csv", tmp_path / "a.arms")
    assert_same_features(library, read_features(tmp_path / "a.csv"))
    assert library.ranges().tolist() == [[0], [99]]


def test_a_site_that_the_sample_misses_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 60)
    letters = "ACDEFGHIKLMNPQRSTVWY"
    sequences = [f"MKTAYIAK{one}RQISFVK{two}HFSRQ" for one in letters for two in letters]
    sequences[301] = "MKTWYIAKARQISFVKAHFSRQ"
    pl.DataFrame({"sequence": sequences}).write_csv(tmp_path / "a.csv")
    library = index(tmp_path / "a.csv", tmp_path / "a.arms")
    assert_same_features(library, read_features(tmp_path / "a.csv"))
    assert len(library.features.descriptions) == 3


def test_lists_of_numbers_and_whole_ids_in_parquet(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(300, 6)).astype(np.float32)
    pl.DataFrame({"id": np.arange(300) * 3, "v": vectors}).write_parquet(tmp_path / "a.parquet")
    space = ma.Catalogue(index(tmp_path / "a.parquet", tmp_path / "a.arms").path)
    assert space.argmax(np.ones(6)) == 3 * np.argmax(vectors.sum(axis=1))
    assert space.encode([6, 9.0, np.int64(12)]).index.tolist() == [2, 3, 4]
    for wrong in ("6", 7, 6.5, None):
        with pytest.raises(ma.UnknownError):
            space.encode([wrong])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("C1CC(,Zx,1,north,0", r"a.csv, row 602, column 'smiles': 'C1CC\(' is not a molecule"),
        ("CCO,Zx,cheap,north,0", r"a.csv, row 602, column 'price': 'cheap' is not a number"),
        ("CCO,Zx,,north,0", r"a.csv, row 602, column 'price': the number is missing"),
        ("CCO,Zx,1,north,0,1,2", r"a.csv, row 602 has 7 cells"),
        ("CCO,,1,north,0", r"a.csv, row 602, column 'id': the id is empty"),
        ("CCO,Z00003,1,north,0", r"row 602, column 'id': the id 'Z00003' is also .*a.csv, row 5,"),
    ],
)
@pytest.mark.parametrize("sampled", [50, 1000])
def test_a_bad_row_is_named(line, message, sampled, molecules, tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "SAMPLE_ROWS", sampled)
    lines = molecules(700).write_csv().splitlines()
    lines[601], lines[300] = line, ""
    (tmp_path / "a.csv").write_text("\n".join(lines))
    with pytest.raises(ma.InputError, match=message):
        index(tmp_path / "a.csv", tmp_path / "a.arms")
    assert not (tmp_path / "a.arms").exists()


def test_a_row_that_repeats_an_id_and_its_features_is_one_action(molecules, tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "ROWS_A_FILE", 200)
    frame, told = molecules(300), []
    pl.concat([frame[:200], frame[:190], frame[200:]]).write_csv(tmp_path / "a.csv")
    library = index(tmp_path / "a.csv", tmp_path / "a.arms", tell=told.append)
    assert_same_features(library, read_features(frame))
    assert any("Left out 190 rows" in note for note in told)
    assert library.rows_with_ids(frame["id"]).tolist() == [*range(300)]


def test_ids_that_share_a_hash_are_told_apart(molecules, tmp_path, monkeypatch):
    def weak(column, real=keys.text_hashes):
        return real(column.str.replace("Z00007", "Z00003"))

    monkeypatch.setattr(keys, "text_hashes", weak)
    monkeypatch.setattr(repeats, "text_hashes", weak)
    molecules(20).write_csv(tmp_path / "a.csv")
    library = index(tmp_path / "a.csv", tmp_path / "a.arms")
    assert library.rows_with_ids(pl.Series(["Z00007", "Z00003", "Z9"])).tolist() == [7, 3, -1]


@pytest.mark.parametrize("again", [5, 650])
def test_names_that_repeat_in_a_smiles_file_are_no_ids(again, molecules, tmp_path):
    frame = molecules(700)
    frame[again, "id"] = frame["id"][2]
    (tmp_path / "a.smi").write_bytes(smi(pl.concat([frame, frame[1]])))
    library = index(tmp_path / "a.smi", tmp_path / "a.arms")
    assert (len(library), library.features.id_name, len(library.columns)) == (701, None, 2)
    assert library.feature_columns == ["smiles"]
    assert np.flatnonzero(~library.distinct).tolist() == [700]


def test_a_corrected_row_costs_only_the_shards_from_it_on(molecules, tmp_path, monkeypatch):
    frame, told, made = molecules(700), [], []
    frame.write_csv(tmp_path / "good.csv")
    frame[600, "smiles"], frame[10, "price"] = "C1CC(", 0.5
    frame.write_csv(tmp_path / "a.csv")
    with pytest.raises(ma.InputError, match="row 602"):
        index(tmp_path / "a.csv", tmp_path / "a.arms")
    with pytest.raises(ma.InputError, match="unfinished"):
        ma.Catalogue(tmp_path / "a.arms")
    whole = index(tmp_path / "good.csv", tmp_path / "good.arms")
    sound = tmp_path / "a.arms.unfinished" / whole.feature_files[1]
    sound.write_bytes(sound.read_bytes()[::-1])  # as a power cut might leave it
    (tmp_path / "good.csv").replace(tmp_path / "a.csv")
    real = building.read_like
    monkeypatch.setattr(building, "read_like", lambda t, h: made.append(t.line(0)) or real(t, h))
    assert index(tmp_path / "a.csv", tmp_path / "a.arms", tell=told.append).digest == whole.digest
    assert made[:3] == [2, 130, 514]
    assert any("have changed, so 1 finished shard" in note for note in told)


def test_it_resumes_after_a_kill_and_writes_the_same_bytes(molecules, tmp_path, monkeypatch):
    monkeypatch.setattr(cutting, "FEWEST_ROWS", 1024)
    frame = pl.concat([molecules(4000)] * 2).with_row_index("id2").drop("id")
    frame.write_csv(tmp_path / "a.csv")
    index(tmp_path / "a.csv", tmp_path / "whole.arms", id="id2")
    command = [sys.executable, "-m", "manyarms", "index", "a.csv", "--out", "a.arms", "--id", "id2"]
    settings = {"cwd": tmp_path, "env": os.environ | {"MANYARMS_THREADS": "2"}}
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, **settings) as first:
        while first.poll() is None and not any(tmp_path.glob("a.arms.unfinished/*.receipt")):
            time.sleep(0.005)
        first.kill()
    assert first.returncode == -signal.SIGKILL
    second = subprocess.run(command, capture_output=True, text=True, check=True, **settings)
    assert "Resuming, with" in second.stderr
    assert contents(tmp_path / "a.arms") == contents(tmp_path / "whole.arms")
    assert not (tmp_path / "a.arms.unfinished").exists()


@pytest.fixture
def table(tmp_path):
    frame = pl.DataFrame({"dose": np.arange(300) % 17 / 2, "salt": [*"abc"] * 100})
    frame.write_csv(tmp_path / "a.csv")
    return tmp_path / "a.csv"


def test_nothing_of_the_users_is_overwritten(table, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "manifest.json").write_text("{}")
    (tmp_path / "b.arms.unfinished").mkdir()
    (tmp_path / "b.arms.unfinished" / "000000.arrow").write_text("mine")
    index(table, tmp_path / "a.arms")
    (tmp_path / "a.arms" / "notes.txt").write_text("mine")
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    for out in ("a.csv", "mine", "a.arms", "b.arms", "no/such.arms", "."):
        with pytest.raises(ma.InputError):
            index(table, tmp_path / out, force=True)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_another_library_is_replaced_only_by_force(table, tmp_path):
    out, told = tmp_path / "a.arms", []
    digest = index(table, out).digest
    assert index(table, out, tell=told.append).digest == digest
    assert told[-1].endswith("is up to date.")
    with pytest.raises(ma.InputError, match="--force"):
        index(table, out, ignore="salt")
    assert Library(out, digest).feature_columns == ["dose", "salt"]
    assert index(table, out, ignore="salt", force=True).feature_columns == ["dose"]
    with pytest.raises(ma.InputError, match="has changed"):
        Library(out, digest)
    assert {it.name for it in tmp_path.iterdir()} == {"a.csv", "a.arms"}


def test_two_runs_cannot_build_one_library(table, tmp_path):
    with building_site(tmp_path / "a.arms"), pytest.raises(ma.InputError, match="another"):
        index(table, tmp_path / "a.arms")


def test_damage_to_any_file_is_noticed(molecules, tmp_path):
    molecules(200).write_csv(tmp_path / "a.csv")
    out = index(tmp_path / "a.csv", tmp_path / "a.arms").path

    def use():
        space = ma.Catalogue(out, features=["smiles"])
        space.table(["Z00001", "Z00199", space.argmax(np.ones(4096))])
        space.library.rows_with_molecules(space.rows(np.arange(2)).sparse)

    for name, data in contents(out).items():
        at = len(data) - 20
        for wrong in (data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], data[:-1], None):
            (out / name).unlink() if wrong is None else (out / name).write_bytes(wrong)
            with pytest.raises(ma.InputError, match="damaged"):
                use()
        (out / name).write_bytes(data)
    use()
    manifest = json.loads((out / "manifest.json").read_text()) | {"format": 2}
    (out / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(ma.InputError, match="has format 2"):
        use()
    assert len(index(tmp_path / "a.csv", out, force=True)) == 200


def test_the_stored_hash_never_changes():
    hashes = keys.text_hashes(pl.Series(["Z1", "", "é"]))
    assert hashes.tolist() == [5304834374306832529, 0, 15339546195255704169]


def test_a_workbook_and_a_pandas_index_give_their_ids(tmp_path):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"x": np.sin(np.arange(1500))}, index=pd.RangeIndex(5, 1505, name="key"))
    frame.to_parquet(tmp_path / "a.parquet")
    frame.rename_axis("id").to_excel(tmp_path / "a.xlsx")
    for name in ("a.parquet", "a.xlsx"):
        library = index(tmp_path / name, tmp_path / f"{name}.arms")
        assert_same_features(library, read_features(tmp_path / name))
        assert library.features.id_name


def test_quoted_line_ends_and_stray_quotes_survive_the_cuts(tmp_path):
    for note in ('"two\nlines, ""quoted"""', '5" disk'):
        rows = [f"n{at},{at % 7},{note if at % 90 == 0 else 'plain'}" for at in range(2500)]
        (tmp_path / "a.csv").write_text("\n".join(["id,x,remark", *rows]))
        cells = index(tmp_path / "a.csv", tmp_path / "a.arms", force=True).cells(np.arange(2500))
        whole = read_table(tmp_path / "a.csv")
        assert cells.cells.equals(whole.cells)
        assert np.array_equal(cells.lines, whole.lines)


@pytest.mark.parametrize(
    "data", [b"", b"smiles,id\n", gzip.compress(b"x\n1\n" * 99, mtime=0)[:-9], b"PAR1\x15"]
)
def test_a_file_without_rows_is_refused_and_leaves_nothing(data, tmp_path):
    (tmp_path / "a.csv").write_bytes(data)
    with pytest.raises(ma.InputError, match=r"a\.csv"):
        index(tmp_path / "a.csv", tmp_path / "a.arms")
    assert len([*tmp_path.iterdir()]) == 1


def test_a_row_repeats_another_whatever_kind_of_file_holds_it(tmp_path):
    frame = pl.DataFrame({"id": ["a", "b", "c"], "dose": [1, 5, 2], "salt": ["K", "Na", "K"]})
    frame.write_csv(tmp_path / "one.csv")
    frame.cast({"dose": pl.Float64}).write_parquet(tmp_path / "two.parquet")
    files = [tmp_path / "one.csv", tmp_path / "two.parquet"]
    assert len(index(files, tmp_path / "a.arms")) == 3
    assert index(files, tmp_path / "b.arms", ignore="id").distinct.tolist() == [1, 1, 1, 0, 0, 0]


def test_a_repeated_id_does_not_lose_its_result(tmp_path):
    (tmp_path / "t.csv").write_text("id,dose,y\na,1,\nb,5,2\nc,2,\na,1,9\n")
    with pytest.raises(ma.InputError, match=r"row 5.*differs in y\. Keep one row"):
        index(tmp_path / "t.csv", tmp_path / "a.arms", reward="Y")


def test_without_ids_another_spelling_is_a_repeat_and_a_mirror_image_is_not(tmp_path, molecules):
    first = ["C[C@H](N)CCO", "OCc1ccccc1", *molecules(300)["smiles"]]
    later = ["C[C@@H](N)CCO", "N[C@@H](C)CCO", "c1ccccc1CO", "OCc1ccccc1", "C1=CC=CC=C1CO"]
    dose = [1] * (len(first) + 4) + [2]
    pl.DataFrame({"smiles": first + later, "dose": dose}).write_csv(tmp_path / "a.csv")
    library = index(tmp_path / "a.csv", tmp_path / "a.arms")
    assert (np.flatnonzero(~library.distinct) - len(first)).tolist() == [1, 2, 3]
