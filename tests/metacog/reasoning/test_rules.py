import numpy as np

from secondsight.metacog.reasoning.rules import STATEMENTS, select_consistent_statements

SENTENCES = [str(statement) for statement in STATEMENTS]


def test_statements_have_distinct_text():
    assert len(set(SENTENCES)) == len(SENTENCES)


def test_select_consistent_statements_drops_contradiction_and_adds_implication():
    supported = "Removing a thing leaves more bare ground."
    contradicting = "Removing a thing leaves less bare ground."
    premise = "Adding a thing and then removing it leaves the scene as it was."
    implied = "Adding a thing and then removing it leaves as much bare ground."
    logits = np.full(len(SENTENCES), -0.1)
    for sentence, logit in {supported: 3, contradicting: 1, premise: 3}.items():
        logits[SENTENCES.index(sentence)] = logit

    actual = {SENTENCES[index] for index in np.flatnonzero(select_consistent_statements(logits))}
    assert actual == {supported, premise, implied}
