"""Guards behave as sets of situations, whichever way they were built."""

import random

import pytest

from gpulint.analysis import guards, worlds

TESTS = 3
LEAVES = [worlds.NO_GPU, worlds.SEVERAL_GPUS, worlds.LAUNCHED, guards.ALWAYS, guards.NEVER]


def formula_from(chance, depth=4):
    if not depth or chance.random() < 0.2:
        return chance.randrange(TESTS + len(LEAVES))
    return chance.choice("&|~"), formula_from(chance, depth - 1), formula_from(chance, depth - 1)


def build(formula, atoms):
    if isinstance(formula, int):
        return atoms[formula]
    left, right = (build(part, atoms) for part in formula[1:])
    return {"&": left & right, "|": left | right, "~": ~left}[formula[0]]


def as_bits(formula):
    """For each outcome of the tests, the worlds in which it holds."""
    everywhere = guards.ALWAYS.worlds
    return [
        build(formula, [-(outcome >> i & 1) for i in range(TESTS)] + [x.worlds for x in LEAVES])
        & everywhere
        for outcome in range(1 << TESTS)
    ]


@pytest.mark.parametrize("seed", range(100))
def test_guards_agree_with_their_truth_tables(seed):
    chance = random.Random(seed)
    one, other = formula_from(chance), formula_from(chance)
    guards.forget_guards()
    atoms = [*(guards.Test("data").holds for _ in range(TESTS)), *LEAVES]
    first, second = build(one, atoms), build(other, atoms)
    rows = list(zip(as_bits(one), as_bits(other), strict=True))
    assert (first is second) == all(a == b for a, b in rows)
    assert first.meets(second) == bool(first & second) == any(a & b for a, b in rows)
    assert first.implies(second) == (not any(a & ~b for a, b in rows))
