#!/bin/sh
# A TaskProlog that puts each task under the GPU weights, in its job's class. Slurm reads the `export` lines.
PATH=/usr/local/bin:/usr/bin:/bin
# Not --export, whose quotes Slurm would keep.
gpuwfq run --print-env | sed -n 's/^./export &/p'
