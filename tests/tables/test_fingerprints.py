import os
import subprocess
import sys

import numpy as np
import pytest
from rdkit import Chem
from rdkit.Chem import rdFingerprintGenerator

from manyarms.features import molecules
from manyarms.processes import Processes

SMILES = ["CCO", "c1ccccc1C(=O)[O-].[K+]", "C", "[H][H]", "C" * 300, "C[C@H](N)O |&1:1|"]
SMILES += ["[H]OC([2H])C", "C1=CC=CC=C1/C=C/N(=O)=O", "Cl[Pd](Cl)<-P(C)(C)C"]


def test_fingerprints_are_the_roots_of_rdkits_counts():
    makers = [
        getattr(rdFingerprintGenerator, n)(fpSize=2048, **o) for n, o in molecules.FINGERPRINTS
    ]
    counts = [
        np.concatenate([it.GetCountFingerprintAsNumPy(Chem.MolFromSmiles(text)) for it in makers])
        for text in SMILES
    ]
    rows = molecules.fingerprints(SMILES).rows()
    assert (rows.dtype, rows.indices.dtype, rows.has_sorted_indices) == (np.float32, np.int32, True)
    np.testing.assert_allclose(rows.toarray(), np.sqrt(np.minimum(counts, 255)), rtol=1e-6)


def test_what_does_not_parse_is_listed_in_silence(capfd):
    texts = [None, "", "C1CC", "CC O", "CCé", "C(C)(C)(C)(C)C", "C" * 2001, "C\nO"]
    counts = molecules.count_fingerprints(["C"] * 1000 + texts)
    assert counts.bad.tolist() == [*range(1002, 1008)]
    assert counts.rows()[1000:].nnz == 0
    assert capfd.readouterr() == ("", "")
    assert molecules.fingerprints([]).rows().shape == (0, molecules.WIDTH)


def test_spellings_share_a_key_and_isomers_do_not():
    keys = molecules.canonical(["OCC", "CCO", "C[C@H](N)O", "C[C@@H](N)O", "C1", None])
    assert keys[0] == keys[1] and len(set(keys[:4])) == 3 and keys[4:] == [None, None]


def test_a_script_without_a_main_guard_uses_several_processes(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from manyarms.features import molecules as m\n"
        "print('once')\n"
        "m._A_PROCESS = 500\n"
        "texts = ['C' * (1 + n % 7) + 'O' for n in range(1500)] + ['C1']\n"
        "both = zip(m.fingerprints(texts), m.count_fingerprints(texts))\n"
        "assert all((a == b).all() for a, b in both)"
    )
    env = {**os.environ, "MANYARMS_THREADS": "2"}
    done = subprocess.run([sys.executable, script], env=env, capture_output=True, check=True)
    assert (done.stdout.split(), done.stderr) == ([b"once"], b"")


def test_processes_pass_back_answers_and_errors():
    with Processes(1) as processes:
        assert processes.submit(os.getpid).result() != os.getpid()
        with pytest.raises(ValueError, match="literal"):
            processes.submit(int, "x", base=2).result()
