"""Consistency checks of M, adapted from work on language models that Yejin Choi has surveyed.

    maieutic     Infers whether two points lie on one object, from a tree of queries to M.
    statements   A grammar of general statements about operators.
    rules        Selects the statements that M and a learned critic support.
    maxsat       The weighted MaxSAT call with which `maieutic` and `rules` resolve contradictions.
    cartography  Classifies M's training examples as easy, ambiguous or hard.

Constrained search and unlearning, from the same survey, are in `metacog.planning`.
"""
