"""Learn a scene, and run the three queries that combine F and M: would_see, would_look and solve.

Usage: python what_if.py [RUN_DIRECTORY]
"""

import sys

import numpy as np

import secondsight as ss

run_directory = sys.argv[1] if len(sys.argv) > 1 else None  # None loads the shipped model
mind = ss.Mind.load(run_directory)
scene = ss.Scene(
    [
        ss.Polygon("red", [(-0.8, 0.1), (-0.1, 0.1), (-0.45, 0.8)]),
        ss.Polygon("blue", [(0.2, -0.8), (0.8, -0.8), (0.8, -0.2), (0.2, -0.2)]),
    ]
)
points = np.random.default_rng(0).uniform(-1, 1, (2048, 2))
belief = mind.learn(points, scene.sense(points))

move = ss.Move(at=(-0.45, 0.35), by=(0.9, 0))
(probabilities,) = mind.would_see(belief, move, [(0.45, 0.35)])
print(f"If I were to {move}:")
print("  at (0.45, 0.35) I would see", mind.palette.names[probabilities.argmax()])
print("  for red I would look at", mind.would_look(belief, move, "red").point)

plan = mind.solve(belief, "red", at=(0.5, -0.5))
print("To see red at (0.5, -0.5):")
for operator in plan.operators:
    print(" ", operator)
    scene = scene.apply(operator)
(true_color,) = scene.sense([plan.point])
print("In the true scene, that gives", scene.palette.names[true_color])
