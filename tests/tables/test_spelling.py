import pytest

from manyarms.tables.spelling import near_miss

KNOWN = ["XPhos", "toluene", "L12", "resin A", "resinA", "K", "2-bromopyridine", "Pd(OAc)2"]


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("XPhoss", "XPhos"),
        ("XPohs", "XPhos"),
        ("X-phos", "XPhos"),
        ("tolune", "toluene"),
        ("tolueme", "toluene"),
        ("L 12", "L12"),
        ("Ll2", "L12"),
        ("Pd(OAc2", "Pd(OAc)2"),
        ("Pd(OAc)", "Pd(OAc)2"),
    ],
)
def test_a_slip_is_traced_to_its_name(name, meant):
    assert near_miss(name, KNOWN) == meant


@pytest.mark.parametrize(
    "name", ["RuPhos", "xylene", "L13", "L1", "resin B", "resinB", "Cs", "N", "3-bromopyridine", ""]
)
def test_another_name_is_no_slip(name):
    assert near_miss(name, KNOWN) is None
