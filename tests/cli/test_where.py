"""`--where` limits the candidates, and their count is of those that it leaves."""

from manyarms.cli import run


def test_a_grid_counts_and_offers_its_eligible_combinations(tmp_path, capsys):
    levels = tmp_path / "levels.csv"
    levels.write_text("a,b,c\n" + "".join(f"{n / 10},{n / 10},{n / 10}\n" for n in range(11)))
    options = ["--grid", "--reward", "yield", "--where", "a + b + c = 1", "--batch", "66"]
    assert run(["suggest", str(levels), *options]) == 0
    printed = capsys.readouterr()
    assert len(set(printed.out.splitlines()[1:])) == 66
    assert "candidates: 66." in printed.err
