# The public names. lazy_loader reads this file at run time: imports must be relative, and `as`
# cannot rename.

from .agents.ppo.policy import PpoPolicy as PpoPolicy
from .api.jax_policy import JaxPolicy as JaxPolicy
from .api.mind import Mind as Mind
from .core.constraints import KeepOut as KeepOut
from .core.constraints import LeaveAlone as LeaveAlone
from .core.constraints import See as See
from .core.discovered_operators import Discovered as Discovered
from .core.edits import Add as Add
from .core.edits import Move as Move
from .core.edits import Recolor as Recolor
from .core.edits import Remove as Remove
from .core.errors import InputError as InputError
from .core.palette import Palette as Palette
from .envs.autoreset import step_and_autoreset as step_and_autoreset
from .envs.flat_observation import FlatObservation as FlatObservation
from .envs.flat_observation import flatten_observation as flatten_observation
from .envs.gymnax_env import make_gymnax_env as make_gymnax_env
from .envs.registry import task as task
from .envs.sb3_factory import make_sb3_vec_env as make_sb3_vec_env
from .envs.scene import Polygon as Polygon
from .envs.scene import Scene as Scene
from .envs.transforms import Rotate as Rotate
from .envs.transforms import Scale as Scale
from .experiments.weight_dataset import WeightDataset as WeightDataset
from .forward_models.network import NetworkFamily as NetworkFamily
from .measures.advice import advice_taking as advice_taking
from .measures.agreement import agreement as agreement
from .measures.calibration import calibration as calibration
from .measures.signal_detection import meta_d as meta_d
from .measures.trials.summary import measure as measure
from .sim.episode import Episode as Episode
from .sim.evaluation import evaluate as evaluate
from .sim.minari_export import export as export
from .sim.recording import RecordEpisodes as RecordEpisodes
