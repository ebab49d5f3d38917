"""Revision by M's inverse, on the polytope family: a posterior over the discovered operators.

- `hypotheses`: the table of changes, sampled from the prior that discovery learned from a log.
- `history`: adapts that prior to the changes of the current episode.
- `sources`: the believed objects that a surprise may be about.
- `layers`: F's predictions with each of those objects taken out.
- `posterior`: weights every hypothesis by F's likelihood of the fixations.
- `particles`: a small sample of the posterior, which predicts colors and scores fixations.
- `inference`: advances the posterior, and the belief behind it, by one fixation or a batch.
- `residual`: corrects the prediction where no hypothesis explains a fixation.
- `commitment`: writes that sample into the weights of F.
"""
