"""Abduction: inferring which change of the scene explains surprising fixations.

Hypotheses are operators around the first surprise, applied through M, and weighted by how well F
then predicts the evidence. The polytope family's come from `metacog.revision`.

    explanations  The interface for all families: the posterior, its prediction, the next fixation.
    proposals     Samples the operators of a grid or MLP, each with a prior weight.
    posterior     Applies and weights those.
"""
