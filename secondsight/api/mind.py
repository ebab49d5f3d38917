"""`Mind`, the package's entry point. Its docstrings are the reference for the Python interface.

Each method validates its arguments, calls a compiled pure function, and converts the result.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from PIL import Image

from secondsight.agents.heuristics import revise_after_detection
from secondsight.agents.metacognitive import is_metacognitive
from secondsight.api.abduction import Abduction
from secondsight.api.agent import InteractiveAgent, StatefulAgent, build_agent
from secondsight.api.gate import fit_gate_from_log
from secondsight.api.network_diagram import draw_network, list_object_units
from secondsight.api.operator_codec import OperatorCodec
from secondsight.api.operator_models import EditorModel, LookupModel
from secondsight.api.planning import find_plan
from secondsight.api.policy import check_environment
from secondsight.api.task_policies import PolicySettings, build_task_policy
from secondsight.api.team import Team
from secondsight.core import edits
from secondsight.core.belief_image import BeliefImage, encode_png
from secondsight.core.constraints import KeepOut
from secondsight.core.discovered_operators import Discovered, EncodedOperator
from secondsight.core.errors import InputError
from secondsight.core.fixations import Fixations
from secondsight.core.geometry import lattice
from secondsight.core.palette import Palette
from secondsight.core.precision import cast_to_32_bit, use_32_bit_methods
from secondsight.core.pytrees import FlatTree, tree_stack
from secondsight.core.results import BeliefAbstraction, CodeSummary, ColorLocation, Plan
from secondsight.core.validation import (
    MIN_PADDED_SIZE,
    create_key,
    map_points,
    validate_fixations,
    validate_integer,
    validate_point,
    validate_points,
)
from secondsight.forward_models.belief_origin import BeliefOrigin, attach_origin, convert_belief
from secondsight.forward_models.family import Belief, Family, SupportsUnitCounting, update_online
from secondsight.forward_models.inverse import Location
from secondsight.forward_models.levels import Percept
from secondsight.forward_models.network import NetworkFamily
from secondsight.metacog.abstraction.hierarchy import Hierarchy
from secondsight.metacog.abstraction.labels import label_belief, label_code_families
from secondsight.metacog.discovery.operators import DiscoveredOperators
from secondsight.metacog.families.adoption import adopt_family, select_adoptable_model
from secondsight.metacog.model import Model
from secondsight.metacog.model_file import check_palette_size, load_model, resolve_model_directory
from secondsight.metacog.monitoring.estimators import (
    ESTIMATORS,
    ESTIMATORS_NEEDING_FIXATIONS,
    EstimatorInputs,
)
from secondsight.metacog.monitoring.gate import Gate
from secondsight.metacog.planning.energy import encode_constraints
from secondsight.metacog.planning.unlearning import fit_constrained_policy
from secondsight.metacog.queries import locate_calibrated
from secondsight.metacog.reasoning.maieutic import (
    SameObjectInference,
    infer_same_object,
    query_pairwise_claims,
)

if TYPE_CHECKING:
    import gymnasium

    from secondsight.envs.single import TaskEnv

MAX_PICTURE_SIDE = 4096
_PICTURE_RESOLUTION = 128  # of the lattice on which a belief is evaluated for a picture
_ESTIMATOR_BATCH_SIZE = 1024
_MIN_UNIT_FIT_SIZE = 512  # a fit of units is slow to compile, so all sparse inputs share one


@use_32_bit_methods
class Mind:
    """A trained F and M, with the queries that they answer.

    F predicts the color at a point from a *belief*, which is F's weights. M predicts how an
    *operator* changes a belief. A mind holds no belief: its methods take one and never modify it.

    All methods share these conventions, and raise `InputError` for an argument that violates them:

    - A point is an (x, y) pair from -1 to 1, and `points` is anything that converts to an array of
      shape [n, 2].
    - A color or a sensation is an index into `palette`, or one of its names.
    - A belief comes from `learn`, from `apply` or from an agent, for the same family of F.
    - An operator is a `Remove`, `Recolor`, `Move`, `Add` or `Discovered`.
    - A seed is an integer from 0 to 2**32 - 1, or None for an unpredictable one.

    Attributes:
        model: The networks, as a pytree for use in your own JAX code.
        palette: The colors.
    """

    def __init__(
        self, model: Model, palette: Palette, *, run_directory: Path | None = None
    ) -> None:
        """Wrap a model. To read one from files, use `Mind.load`.

        Args:
            model: F and M.
            palette: As many colors as F predicts.
            run_directory: The output directory of the run that trained `model`. It is read only to
                fit the learned gate, if that is requested and `model` has none.

        Raises:
            InputError: If the palette has another size.
        """
        check_palette_size(model.family.colors, palette)
        self.model = model
        self.palette = palette
        self._run_directory = run_directory
        self._flat_model = FlatTree.from_tree(model)
        self._flat_family = FlatTree.from_tree(model.family)
        self._flat_editor = FlatTree.from_tree(model.edit)
        self._flat_operators = FlatTree.from_tree(model.operators)
        self._flat_calibrator = FlatTree.from_tree(model.monitor)
        # An adopted family may create float64 weights.
        self._blank_belief = cast_to_32_bit(model.family.blank())
        self._codec = OperatorCodec(model.operators.codebook, palette)
        self._origin = BeliefOrigin(model.family, palette)

    @classmethod
    def load(
        cls,
        folder: str | PathLike[str] | None = None,
        palette: Palette | Sequence[str] | None = None,
        *,
        family: str | None = None,
    ) -> "Mind":
        """Load a trained mind.

        Args:
            folder: The output directory of `secondsight run`, or None for a shipped model.
            palette: The names of the colors, including the background. A polytope model takes 2 to
                32 of them, and any other model as many as it was trained with.
            family: "polytope" or "grid" selects a shipped model. With `folder`, it must be the
                family of that model.

        Returns:
            The mind, with the palette that it was trained with unless `palette` is given.

        Raises:
            InputError: If the directory has no valid model, if there is no such model of `family`,
                or if the model cannot have a palette of that size.
        """
        directory = resolve_model_directory(folder, family=family)
        loaded = load_model(directory, palette=palette)
        return cls(loaded.model, loaded.palette, run_directory=directory.absolute())

    def adopt(self, family: object, editor: object = None) -> "Mind":
        """Combine this mind's M with your own F, and optionally your own editor.

        The M of a polytope mind edits only polytope weights, so the shipped grid model's M, which
        has seven colors, takes its place.

        Args:
            family: An instance of your subclass of `NetworkFamily`, with the same number of colors.
            editor: A function `editor(belief, edit)` that JAX can trace, and that returns the
                belief after a named operator. By default this mind's M is adapted to `family`.

        Returns:
            A new mind. Its probabilities are uncalibrated, and its "learned" gate is always open.

        Raises:
            InputError: If `family` is not a valid `NetworkFamily` for this mind, if `editor` is not
                callable, or if this mind already has a custom editor.
        """
        if not isinstance(family, NetworkFamily):
            raise InputError(
                f"family: adopt takes an instance of a NetworkFamily, got {family!r:.80}"
            )
        family.validate()
        model = adopt_family(select_adoptable_model(self.model), family)
        # The run's log was segmented with another F, so no gate is fitted from it.
        model = model._replace(gate=Gate.from_open_probability(1.0))
        if editor is not None:
            if not callable(editor):
                raise InputError(
                    f"the editor must be callable with (belief, edit), got {editor!r:.80}"
                )
            # `Partial` makes a function a pytree, but would hide the weights of a network.
            is_plain_function = jax.tree_util.all_leaves([editor])
            pytree_editor = jax.tree_util.Partial(editor) if is_plain_function else editor
            model = model._replace(edit=pytree_editor)
        return Mind(model, self.palette)

    # F: learning and querying a belief

    def learn(self, points: object, sensations: object, belief: Belief | None = None) -> Belief:
        """Fit a belief to fixations, or update one with them.

        Args:
            points: The fixated points, of which there may be any number.
            sensations: The color sensed at each point.
            belief: A belief to update with one fixation at a time. Without it, a new belief is
                fitted to all of them at once; if they are few, M completes the unobserved areas.

        Returns:
            The new belief.

        Raises:
            InputError: If the numbers of points and sensations differ.
        """
        is_unit_fit = belief is None and isinstance(self.model.family, SupportsUnitCounting)
        min_size = _MIN_UNIT_FIT_SIZE if is_unit_fit else MIN_PADDED_SIZE
        fixations = validate_fixations(points, sensations, self.palette, min_size=min_size)
        if belief is not None:
            updated = _update_online(self.model.family, self._convert_belief(belief), fixations)
            return self._annotate_belief(updated)
        # The family alone gives the same result when it suffices, without compiling the completer.
        needs_completer = self.model.uses_completer(int(np.count_nonzero(fixations.valid)))
        learner = self._flat_model if needs_completer else self._flat_family
        return self._annotate_belief(_fit_belief(learner, fixations))

    def expect(self, belief: Belief, points: object) -> Float[np.ndarray, "n colors"]:
        """Predict the sensation at each point. This is F.

        Args:
            belief: The belief to evaluate.
            points: The points, of shape [n, 2].

        Returns:
            The calibrated probability of each color at each point.
        """
        predict_batch = partial(
            _predict_calibrated, self._flat_calibrator, self._convert_belief(belief)
        )
        return map_points(predict_batch, validate_points(points))

    def confidence(
        self,
        belief: Belief,
        points: object,
        by: str = "learned",
        fixations: object = None,
        seed: int | None = 0,
    ) -> Float[np.ndarray, "n"]:
        """Estimate the probability that the most probable color at each point is correct.

        Args:
            belief: The belief to evaluate.
            points: The points, of shape [n, 2].
            by: The estimator: "learned", "softmax", "entropy", "temperature", "distance",
                "neighbours", "noise" or "dropout".
            fixations: The pair `(points, sensations)` from which `belief` was learned. Only the
                estimators that use the evidence, such as "distance", require it.
            seed: Seeds the estimators that perturb the belief.

        Returns:
            One estimate for each point.

        Raises:
            InputError: If `by` is unknown, or requires `fixations` and has none.
        """
        if not isinstance(by, str) or by not in ESTIMATORS:
            raise InputError(f"unknown estimator by={by!r}: choose from {', '.join(ESTIMATORS)}")
        if fixations is None and by not in ESTIMATORS_NEEDING_FIXATIONS:
            fixations = ((), ())
        if not isinstance(fixations, Sequence) or len(fixations) != 2:
            raise InputError(f"{by} needs fixations=(points, sensations), as given to learn")
        fixated_points, sensations = fixations
        evidence = validate_fixations(fixated_points, sensations, self.palette)
        inputs = EstimatorInputs(self.model.monitor, self._convert_belief(belief), evidence)
        estimate_batch = partial(_estimate_confidence, by, inputs, create_key(seed))
        return map_points(estimate_batch, validate_points(points), batch_size=_ESTIMATOR_BATCH_SIZE)

    def locate(self, belief: Belief, color: object) -> ColorLocation | None:
        """Find where to look for a color. This is F's inverse.

        Args:
            belief: The belief to search.
            color: The color to find.

        Returns:
            The best `.point` and its calibrated `.confidence`, or None if the belief does not
            predict the color anywhere.
        """
        color_index = np.int32(self.palette.get_index(color))
        location = _locate_color(self._flat_calibrator, self._convert_belief(belief), color_index)
        if not location.is_found:
            return None
        return ColorLocation(np.array(location.point), float(location.confidence))

    def picture(self, belief: Belief, side: int = 256, *, network: bool = False) -> Image.Image:
        """Render a belief's predictions over the whole field.

        Args:
            belief: The belief to render.
            side: The image's width and height in pixels, from 1 to 4,096.
            network: Whether to also draw each object unit of a polytope belief: its outline, its
                half-planes (dashed if their slope is low) and its depth rank (1 is in front).

        Returns:
            A Pillow image of the most probable colors, which fade to gray with uncertainty.

        Raises:
            InputError: If `network` is set and this mind's family has no units.
        """
        side = validate_integer(side, "side", minimum=1, maximum=MAX_PICTURE_SIDE)
        probabilities = self.expect(belief, lattice(_PICTURE_RESOLUTION, np))
        image = BeliefImage.from_probabilities(probabilities).to_image(self.palette, side)
        if network:
            units = list_object_units(self.model.family, self._convert_belief(belief))
            diagram = draw_network(units, self.palette, side)
            image.paste(diagram, mask=diagram)
        return image

    def abstract(self, belief: Belief) -> BeliefAbstraction:
        """Describe a belief at the higher levels of the abstraction hierarchy.

        Args:
            belief: The belief to describe.

        Returns:
            A label for its `.state`, and its `.regions`, each of which has a `.center` and labels
            for its `.color`, `.pattern` and `.thing`.
        """
        hierarchy = self.model.hierarchy
        percept, state = _classify_belief(
            hierarchy, self.model.family, self._convert_belief(belief)
        )
        return label_belief(hierarchy, percept, int(state), self.palette)

    @property
    def saccades(self) -> Float[np.ndarray, "n 2"]:
        """A basis of gaze displacements: the cluster centers of the robot's own saccades."""
        return np.unique(self.model.hierarchy.levels.saccades, axis=0)

    # M: applying and inferring operators

    @property
    def codes(self) -> tuple[CodeSummary, ...]:
        """The discovered operators, each with its `.code`, `.frequency`, `.kind` and `.family`."""
        codebook = self._codec.codebook
        family_labels = label_code_families(self.model.hierarchy)
        return tuple(
            CodeSummary(
                code=code,
                frequency=float(codebook.counts[code] / codebook.counts.sum()),
                kind=self._codec.get_kind_name(code),
                family=family_labels[code],
                is_scene_change=bool(codebook.is_scene_change[code]),
                codebook_digest=self._codec.codebook_digest,
            )
            for code in self._codec.used_codes
        )

    def operators_at(self, point: object, color: object = 1) -> list[edits.Operator | Discovered]:
        """List an example of every named and discovered operator.

        Args:
            point: The point at which they apply.
            color: The color of the named `Recolor` and `Add`.

        Returns:
            The named operators and then one for each code, all with typical arguments.
        """
        return self._codec.list_operators_at(validate_point(point), self.palette.get_index(color))

    def apply(self, belief: Belief, operator: object) -> Belief:
        """Predict the belief after an operator. This is M.

        Args:
            belief: The belief before the operator.
            operator: A named or discovered operator.

        Returns:
            The new belief.

        Raises:
            InputError: If the operator was discovered by another mind.
        """
        if isinstance(operator, Discovered):
            encoded = self._codec.encode(operator)
            edited = _apply_editor(self._flat_operators, self._convert_belief(belief), encoded)
        else:
            edit = edits.encode(operator, self.palette, xp=np)
            edited = _apply_editor(self._flat_editor, self._convert_belief(belief), edit)
        return self._annotate_belief(edited)

    def would_see(
        self, belief: Belief, operator: object, points: object
    ) -> Float[np.ndarray, "n colors"]:
        """Predict the sensations after an operator: `apply`, and then `expect`.

        Args:
            belief: The belief before the operator.
            operator: A named or discovered operator.
            points: The points, of shape [n, 2].

        Returns:
            The calibrated probability of each color at each point.
        """
        return self.expect(self.apply(belief, operator), points)

    def would_look(self, belief: Belief, operator: object, color: object) -> ColorLocation | None:
        """Find where to look for a color after an operator: `apply`, and then `locate`.

        Args:
            belief: The belief before the operator.
            operator: A named or discovered operator.
            color: The color to find.

        Returns:
            The best `.point` and its `.confidence`, or None if the color would be nowhere.
        """
        return self.locate(self.apply(belief, operator), color)

    def explain(
        self, before: Belief, after: Belief, code: int | CodeSummary | None = None
    ) -> Discovered:
        """Infer the operator that turns one belief into another. This is M's inverse.

        Args:
            before: The earlier belief.
            after: The later belief.
            code: The code that the operator must have, or None to select the best one.

        Returns:
            A discovered operator. Its `.named` is the named operator that it is like. That is None
            if there is none, or if no discovered scene change accounts for the difference.

        Raises:
            InputError: If `code` is not one of this mind's `codes`.
        """
        code_count = len(self._codec.codebook.counts)
        allowed_codes = np.ones(code_count, bool)
        if code is not None:
            allowed_codes = np.arange(code_count) == self._codec.validate_code(code)
        encoded = _infer_operator(
            self.model.operators,
            self._convert_belief(before),
            self._convert_belief(after),
            allowed_codes,
        )
        return self._codec.decode(encoded)

    def abduce(
        self, belief: Belief, points: object, sensations: object, seed: int | None = 0
    ) -> Abduction:
        """Infer which change of the scene explains a few fixations.

        Args:
            belief: The belief before the fixations.
            points: From 1 to 1,024 fixated points, oldest first.
            sensations: The color sensed at each point.
            seed: Seeds the sampling of hypotheses.

        Returns:
            The `.explanations`, most probable first, and the `.point` to fixate next.

        Raises:
            InputError: If there are no fixations, or too many.
        """
        return Abduction(
            self.model.operators,
            self._codec,
            self._convert_belief(belief),
            create_key(seed),
            points=points,
            sensations=sensations,
        )

    # Planning and reasoning

    def solve(
        self,
        belief: Belief,
        color: object,
        at: object = None,
        using: object = None,
        max_steps: int = 3,
        seed: int | None = 0,
        strategy: object = None,
        constraints: object = None,
    ) -> Plan | None:
        """Find the smallest change after which a color would be seen. This inverts M and F.

        `secondsight.metacog.solver` describes the algorithm.

        Args:
            belief: The belief from which the plan starts.
            color: The color to see.
            at: The point within 0.05 of which to see it, or None for anywhere.
            using: The allowed operators: operator classes, codes, or a mix of them. The default is
                `Move`, `Remove` and every code that changes the scene.
            max_steps: The maximum number of operators, at most 8.
            seed: Seeds the search.
            strategy: "intuition" starts from a learned policy's proposals, and "coarse" from
                proposals among regions and objects; both fall back on a beam search, which runs
                alone if `at` is None. "langevin" optimizes moves and removals by gradient descent.
                The default is "langevin" if there are constraints, and otherwise "intuition".
            constraints: A `See`, `LeaveAlone` or `KeepOut`, or several, of which at most three are
                `See`.

        Returns:
            A plan with `.operators`, the `.point` to fixate, and its `.confidence`, or None if no
            plan is found. It has no operators if the color is already visible.

        Raises:
            InputError: If `strategy` is unknown, if it is not "intuition" and `at` is None, if it
                is not "langevin" and there are constraints, or if `using` has no usable operator.
        """
        return find_plan(
            self.model,
            self._codec,
            self._convert_belief(belief),
            create_key(seed),
            color=color,
            at=at,
            using=using,
            max_steps=max_steps,
            strategy=strategy,
            constraints=constraints,
        )

    def unlearn(self, rule: object, beliefs: object, seed: int | None = 0) -> "Mind":
        """Fine-tune the policy that proposes plans, so that it seldom enters a zone.

        This is no guarantee: to enforce the rule, pass it to `solve` as a constraint.

        Args:
            rule: A `KeepOut`. It adds to the zones that this mind has already unlearned.
            beliefs: A nonempty list of beliefs to train on, similar to those that it will be given.
            seed: Seeds the training.

        Returns:
            A new mind, which differs from this one only in that policy.

        Raises:
            InputError: If an argument has another type, or the zone is outside the field.
        """
        if not isinstance(rule, KeepOut):
            raise InputError(f"rule must be a KeepOut, got {rule!r:.80}")
        if not isinstance(beliefs, list) or not beliefs:
            raise InputError(f"beliefs must be a nonempty list of beliefs, got {beliefs!r:.80}")
        zone_mask = encode_constraints([rule], self.palette).zone_mask
        batch = tree_stack([self._convert_belief(belief) for belief in beliefs], xp=np)
        policy = fit_constrained_policy(self.model, zone_mask, batch, create_key(seed))
        model = self.model._replace(proposal_policy=policy)
        return Mind(model, self.palette, run_directory=self._run_directory)

    def one_thing(self, belief: Belief, here: object, there: object) -> SameObjectInference:
        """Infer whether two points lie on one object, by querying M about edits at them.

        Args:
            belief: The belief to query.
            here: The first point.
            there: The second point.

        Returns:
            The conclusion in `.holds`, and the tree of supporting claims in `.because`.

        Raises:
            InputError: If the optional `sat` extra is not installed.
        """
        endpoints = np.stack([validate_point(here, "here"), validate_point(there, "there")])
        claims = _query_pairwise_claims(self.model, self._convert_belief(belief), endpoints)
        return infer_same_object(jax.device_get(claims))

    # Agents

    def agent(
        self,
        belief: Belief | None = None,
        seed: int | None = 0,
        kind: str = "metacognitive",
        gate: object = None,
    ) -> StatefulAgent:
        """Create an agent, which chooses fixations and keeps a belief up to date.

        Args:
            belief: Its initial belief, or None for that of an agent that has seen nothing.
            seed: Seeds its choices.
            kind: "metacognitive", or a baseline: "gradient", "gaussian-process" or "random".
            gate: When the metacognitive agent revises its belief through M: "always" (the
                default), "never", "learned", "careful", "hurried", or a dictionary with a
                "threshold" and weights for the state vector's dimensions. If the model has no
                stored gate, the first request for "learned" fits one to its run's log.

        Returns:
            An agent with `act`, `observe` and `expect`. The metacognitive one is an
            `InteractiveAgent`, which also answers questions.

        Raises:
            InputError: If `kind` or `gate` is unknown, if a baseline is given a gate, or if the
                learned gate must be fitted and there is no log.
        """
        initial_belief = self._blank_belief if belief is None else self._convert_belief(belief)
        key = create_key(seed)
        agent = build_agent(self.model, kind, gate, get_learned_gate=lambda: self._learned_gate)
        if is_metacognitive(agent):
            return InteractiveAgent(
                agent,
                self.palette,
                initial_belief,
                key,
                mind=self,
                codec=self._codec,
                annotate_belief=self._annotate_belief,
            )
        return StatefulAgent(
            agent, self.palette, initial_belief, key, annotate_belief=self._annotate_belief
        )

    def policy(
        self, env: object, seed: int | None = 0, kind: str = "metacognitive"
    ) -> Callable[..., object]:
        """Create an agent that acts in a Gymnasium environment.

        Args:
            env: One secondsight environment with this mind's palette and its original spaces.
            seed: Seeds the agent's choices.
            kind: The kind of agent, as for `agent`.

        Returns:
            A function from an observation to an action. Think contains its own agent, so for it
            the function only chooses to revise the belief after a detected change.

        Raises:
            InputError: If `env` is unsuitable, or is Think and `kind` names a baseline.
        """
        check_environment(env, self.palette)
        task_env = cast("TaskEnv", cast("gymnasium.Env", env).unwrapped)
        observation_space = cast("gymnasium.spaces.Dict", task_env.observation_space)
        if "inquiry" not in observation_space.spaces:  # only Think has this observation
            agent = self.agent(seed=seed, kind=kind)
            if kind != "metacognitive":
                return build_task_policy(task_env, agent, LookupModel(agent), PolicySettings())
            editor_model = EditorModel(agent, apply=self.apply, expect=self.expect)
            return build_task_policy(task_env, agent, editor_model, PolicySettings())
        if kind != "metacognitive":
            raise InputError(f"Think contains its own agent, so it has no policy of kind {kind!r}")
        think_task: Any = task_env.task  # its class is in `sim`, which this package cannot import
        return partial(revise_after_detection, default_action=think_task.DEFAULT_ACTION)

    def team(self, fixations: object, briefing: Belief | None = None, seed: int | None = 0) -> Team:
        """Create a team of agents, each of which has its own evidence about one scene.

        Args:
            fixations: A pair `(points, sensations)` for each member.
            briefing: A belief that all members held before those fixations.
            seed: Seeds the team's choices.

        Returns:
            A team that can `answer` and `debate` questions.

        Raises:
            InputError: If the number of members or of a member's fixations is out of range.
        """
        return Team(
            self.model,
            self.palette,
            fixations,
            briefing=None if briefing is None else self._convert_belief(briefing),
            key=create_key(seed),
            annotate_belief=self._annotate_belief,
        )

    @cached_property
    def _learned_gate(self) -> Gate:
        """The model's stored gate or, if it has none, one that is fitted on first use."""
        if self.model.gate is not None:
            return self.model.gate
        return fit_gate_from_log(self.model, self._run_directory)

    def _annotate_belief(self, belief: Belief) -> Belief:
        """Record this mind's family and palette on `belief`, and let notebooks display it."""
        attach_origin(belief, self._origin)
        if isinstance(belief, jax.Array):  # containers, such as tuples, take no attributes
            weights = np.array(belief)
            vars(belief)["_repr_png_"] = lambda: encode_png(self.picture(weights))
        return belief

    def _convert_belief(self, belief: Belief) -> Belief:
        """Validate a user's belief, and convert it to this mind's structure and color order."""
        return convert_belief(belief, self._blank_belief, self._origin)


# Compiled functions. They are defined once, so that all minds share their compiled code.

_update_online = jax.jit(update_online)
_query_pairwise_claims = jax.jit(query_pairwise_claims)


@jax.jit
def _fit_belief(learner: FlatTree, fixations: Fixations) -> Belief:
    return learner.unflatten().learn(fixations)


@jax.jit
def _predict_calibrated(calibrator: FlatTree, belief: Belief, points: Float[Array, "n 2"]) -> Array:
    return calibrator.unflatten()(belief, points)


@jax.jit
def _locate_color(calibrator: FlatTree, belief: Belief, color: Int[Array, ""]) -> Location:
    return locate_calibrated(calibrator.unflatten(), belief, color)


@partial(jax.jit, static_argnames="name")
def _estimate_confidence(
    name: str, inputs: EstimatorInputs, key: PRNGKeyArray, points: Float[Array, "n 2"]
) -> Array:
    return ESTIMATORS[name](inputs, key, points)


@jax.jit
def _apply_editor(
    editor: FlatTree, belief: Belief, operator: edits.Edit | EncodedOperator
) -> Belief:
    return editor.unflatten()(belief, operator)


@jax.jit
def _infer_operator(
    operators: DiscoveredOperators,
    before: Belief,
    after: Belief,
    allowed_codes: Bool[Array, "codes"],
) -> EncodedOperator:
    return operators.explain(before, after, allowed_codes=allowed_codes)


@jax.jit
def _classify_belief(hierarchy: Hierarchy, family: Family, belief: Belief) -> tuple[Percept, Array]:
    return hierarchy.levels.expect(family, belief), hierarchy.classify_belief(family, belief)
