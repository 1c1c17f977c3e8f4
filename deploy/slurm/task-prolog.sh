#!/bin/sh
# A TaskProlog that puts each task under the GPU weights, in its job's class. Slurm reads the `export` lines.
PATH=/usr/local/bin:/usr/bin:/bin
gpuwfq run --print-env --export || true
