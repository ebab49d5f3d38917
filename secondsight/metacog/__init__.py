"""M, the forward model of belief change, and everything that is computed through M and F.

M(w, O) = w' predicts the weights that F would have after the operator O changed the scene.

What a model consists of:

- `model`: `Model`, the pytree of F's family and all trained networks. `model_file` stores it.
- `shipped_models`: where the trained models that come with the package are.
- `settings`: the sizes of a model, and the settings of one training stage.
- `families`: the registry that builds F and M for each family name.
- `networks`: M's editor, reviser and completer.

How it is trained:

- `discovery`: finds belief changes in a log of fixations, and clusters them into operators.
- `likeness`: labels discovered codes with the named operators that they are like.
- `training`: the training loop of M's networks, and its example generators.
- `dovetail`: tunes F's learning rule so that M can edit its weights.

How it is queried:

- `queries`: what F would predict after an operator.
- `monitoring`: confidence in F's predictions, and the decisions that depend on it.
- `revision`: the posterior over operators, by which a polytope belief follows a change.
- `abduction`: which operator explains surprising fixations.
- `solver` and `planning`: which operators would achieve a goal.
- `abstraction` and `reasoning`: abstract states and operators, and inference over them.
"""
