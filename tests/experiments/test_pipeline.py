"""Single training stages on a tiny model. The tests share its shapes, and so its compiled code."""

from threading import Event
from unittest.mock import Mock

import jax
import numpy as np
import pytest

from secondsight.core.progress import CancelledError, Progress
from secondsight.core.tensors import read_tensors
from secondsight.experiments import post_training
from secondsight.experiments.network_training import train_network
from secondsight.experiments.pipeline import build_network_jobs, init_model, train_editor
from secondsight.experiments.settings import FINE_TUNING_NAME, PostTrainingSettings, build_preset
from secondsight.experiments.simulated_data import SimulatedData
from secondsight.experiments.training_data import EditData
from secondsight.experiments.training_keys import TrainingKeys
from secondsight.metacog.model import build_family
from secondsight.metacog.training import ExampleGenerator, SceneSource

SETTINGS = build_preset(
    "smoke", model={"family": "grid", "size": 4}, experience={"scenes": 8}, finishing_steps=3
)


@pytest.fixture(scope="module")
def keys():
    return TrainingKeys.from_seed(SETTINGS.seed)


@pytest.fixture(scope="module")
def model(keys):
    return init_model(SETTINGS.model, keys.initialization, build_family(SETTINGS.model))


@pytest.fixture(scope="module")
def data(model):
    return SimulatedData.from_settings(SETTINGS, model.family)


@pytest.fixture(scope="module")
def edit_generator(data):
    return data.build_main_data().edit_generator


@pytest.mark.slow
def test_train_network_resumes_to_identical_weights(model, edit_generator, keys, tmp_path):
    def train_with(checkpoint_path, progress):
        return train_network(
            model.edit,
            edit_generator,
            family=model.family,
            settings=SETTINGS.editor,
            key=keys.editor,
            description="the editor",
            settings_group="editor",
            checkpoint_path=checkpoint_path,
            progress=progress,
        )

    expected = train_with(None, Progress())
    checkpoint_path = tmp_path / "editor.safetensors"
    cancel_event = Event()
    with pytest.raises(CancelledError):
        train_with(
            checkpoint_path, Progress(lambda *_: cancel_event.set()).with_cancel_event(cancel_event)
        )
    # `Checkpoint` checks that the tensors under these two names are finite.
    prefixes = {key.partition(".")[0] for key in read_tensors(checkpoint_path)}
    assert prefixes >= {"network", "optimizer"}

    reported_steps = []
    progress = Progress(lambda _name, step, _total: reported_steps.append(step))
    actual = train_with(checkpoint_path, progress)
    assert reported_steps == [0, 25, 50]
    jax.tree.map(np.testing.assert_array_equal, actual, expected)

    reported_steps.clear()
    assert train_with(checkpoint_path, progress).loss_curve == expected.loss_curve
    assert reported_steps == [0, 50]


@pytest.mark.slow
def test_train_editor_fine_tunes_when_steps_are_set(model, edit_generator, data, keys):
    jobs = build_network_jobs(SETTINGS, keys)
    trained = train_editor(model, edit_generator, data, jobs["editor"], jobs[FINE_TUNING_NAME])
    assert [step for step, _ in trained.main.loss_curve] == [25, 50]
    assert [step for step, _ in trained.fine_tuned.loss_curve] == [3]


@pytest.mark.parametrize("fit_gate", [False, True])
def test_fit_post_training_heads_fits_gate_only_on_request(mind, monkeypatch, fit_gate):
    shipped = mind.model
    monkeypatch.setattr(post_training, "fit_calibrator", Mock(return_value=shipped.monitor))
    monkeypatch.setattr(
        post_training, "fit_proposal_policy", Mock(return_value=shipped.proposal_policy)
    )
    monkeypatch.setattr(post_training, "fit_gate", Mock(return_value=shipped.gate))
    actual = post_training.fit_post_training_heads(
        shipped._replace(gate=None),
        EditData(Mock(ExampleGenerator), Mock(SceneSource)),
        PostTrainingSettings(fit_gate=fit_gate),
        jax.random.key(0),
        plan_verifier=None,
    )
    assert actual.gate is (shipped.gate if fit_gate else None)
