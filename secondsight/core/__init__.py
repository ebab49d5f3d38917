"""Types and utilities that depend on neither the robot's models nor the simulator.

Modules marked * do not import JAX, so the command line can use them without waiting for it.

Shared vocabulary:
    constants*: Edit kinds, data splits and the task registry.
    palette*, sensations*: Color names, and color indexes that record their palette.
    fixations, fixation_log: Observations as a fixed-size buffer and as a file.
    edits, discovered_operators: Named and discovered operators, and their array encodings.
    constraints, results, state_vector*: Objects that users pass to and receive from the API.
    geometry, raster, belief_image*: Points and polygons, operations on lattices, and rendering.

Array programming:
    pytrees: Pytree dataclasses and row-wise operations on pytrees.
    backend, rng: Control flow and random numbers that work on both NumPy and JAX.
    precision: Independence from JAX's 64-bit mode and from TF32.

Execution:
    progress*: Progress reporting and cancellation.
    parallel: Batched maps over devices, and a thread pool.
    devices, distributed: Data parallelism within one process and across several.
    compilation*: XLA flags and the persistent compilation cache.

Input and output:
    errors*, validation: `InputError`, and checks of user arguments.
    settings*: Validated settings and their JSON files.
    storage*, outputs*: Atomic file formats, and exclusive reservation of output paths.
    schema*, tensors, checkpoints: Stored names of attributes, and pytrees as safetensors files.
    labels*: Escaping of user text for display.
"""
