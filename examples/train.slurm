#!/bin/bash
# Trains M on four machines, with one process on each that uses all of its GPUs.
# Submit it from a directory that the machines share. If it is stopped, submit it again.
#SBATCH --job-name=secondsight
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --time=02:00:00
set -euo pipefail

# A node may resolve its own name to a loopback address, so the last node resolves the first node.
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
address=$(srun --nodes=1 --ntasks=1 --nodelist="${nodes[-1]}" getent ahostsv4 "${nodes[0]}" |
    awk 'NR == 1 { print $1 }')
export COORDINATOR=$address:$((20000 + SLURM_JOB_ID % 10000))

job=(--preset gpu --out runs/cluster)
[[ -e runs/cluster/config.json ]] && job=(--resume runs/cluster)

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit bash -c \
    'secondsight run "$@" --coordinator "$COORDINATOR" --processes "$SLURM_NTASKS" --process "$SLURM_PROCID"' \
    _ "${job[@]}"
