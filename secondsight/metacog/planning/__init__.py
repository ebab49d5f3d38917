"""Planning: finding the operators after which F would predict a requested color at a point.

Start with `metacog.solver`, which combines the modules of the first group.

    proposals        The request, the tactics, and heuristic proposals for a plan's next edit.
    policy           A network that proposes the next edit, distilled from the beam search.
    coarse           Proposals from regions and objects, as an alternative to the policy.
    scoring          Extends a plan by applying an edit through M, and scores it with F.
    discarded_area   Measures the area that a plan moves out of the field.
    beam_search      Searches over sequences of heuristic proposals.
    plan_calibrator  Estimates the probability that the selected plan succeeds.

    energy           Constraints on a plan, and the energy that measures their violation.
    langevin         Plans under constraints, by noisy gradient descent on that energy.
    unlearning       Fine-tunes the policy to avoid a zone.
"""
