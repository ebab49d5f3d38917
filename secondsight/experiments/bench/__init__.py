"""The measurements of `secondsight bench` and `make gpu-results`.

- `throughput`: steps per second, compared with reference libraries. It times the functions in
  `workloads` (secondsight) and `reference_workloads` (the libraries, with `sb3`). It
  compares each adapter in `adapter_workloads` with the interface that it adapts.
- `latency`: the time of a first call and of a warm call, for each case in `latency_cases`.
- `training_throughput`: the fraction of the devices' peak rate that M's training achieves.
- `gpu_results`: every check and measurement that needs a GPU, including `device_agreement`.
"""
