from manyarms.cli import run


def test_a_score_is_no_slip_for_a_core(tmp_path, capsys):
    (tmp_path / "cores.smi").write_text("Nc1ccccc1 a\nNc1ccncc1 b\nNC1CC1 c\n")
    levels = f"core={tmp_path / 'cores.smi'}"
    run(["suggest", "--levels", levels, "--reward", "score", "--batch", "2"])
    assert capsys.readouterr().out.startswith("core,core_smiles,score")
