#!/bin/bash
# Tests every node of an allocation, and names the bad ones. The job fails if the verdict is fail.
#
#   sbatch -N 64 --gpus-per-node=8 fleet.sbatch [OPTIONS OF fabricprobe fleet]
#
# The report is in fabricprobe-JOB.out, and as JSON in fabricprobe-JOB.json.
#
#SBATCH --job-name=fabricprobe
#SBATCH --output=fabricprobe-%j.out
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --no-kill
#SBATCH --time=15
# The test is told to stop before the time limit ends this script, which still has to print the report.
#SBATCH --signal=TERM@60

set -u
report=fabricprobe-$SLURM_JOB_ID.json

# A fresh secret for each job. srun passes it on in the environment, which other users cannot read.
FABRICPROBE_TOKEN=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')
export FABRICPROBE_TOKEN

srun --export=ALL --cpu-bind=none --propagate=NONE --no-kill --kill-on-bad-exit=0 --wait=0 \
	fabricprobe fleet --json --output "$report" "$@"
status=$?

if [ -s "$report" ]; then
	fabricprobe report "$report"
fi
exit $status
