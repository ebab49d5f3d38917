"""Output for people: windows, videos, figures, tables and the report. No result depends on it.

Drawing with pygame:
    drawing: Colors, text, markers and screen coordinates.
    panels: The images of the scene, the belief and M's prediction.
    widgets: The timeline of an episode, and the radar chart of a state vector.
    frame_layout: One frame of a replay, for one episode or two.

Windows and videos:
    window: The event loop and the playback clock.
    replay, video: The replay window, and its export to GIF, MP4 or PNG.
    play, scene_editor, agent_process: The interactive window, its editable scene and its agent.
    advice_window: The judge-advisor task for a person.

Results:
    tables, terminal: Text tables and progress bars. They do not import JAX.
    charts, report_charts: Matplotlib figures. They do not import JAX.
    report, examples: A run's HTML report, and its worked examples.
"""

import os

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
# Otherwise ffmpeg is started by a true fork, which is unsafe once JAX has run.
os.environ.setdefault("IMAGEIO_FFMPEG_NO_PREVENT_SIGINT", "1")
