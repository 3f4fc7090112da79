#!/bin/bash
#SBATCH --job-name=lowdose
#SBATCH --array=1-8
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --time=4:00:00
#SBATCH --output=lowdose-%A_%a.log

# sbatch cohort.sbatch IN OUT
# To repeat only some tasks: SHARDS=8 sbatch --array=2,5 cohort.sbatch IN OUT
lowdose denoise "$1" "$2" \
  --shard "$SLURM_ARRAY_TASK_ID/${SHARDS:-$SLURM_ARRAY_TASK_COUNT}" \
  --threads "$SLURM_CPUS_PER_TASK"
