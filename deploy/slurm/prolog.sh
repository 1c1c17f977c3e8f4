#!/bin/sh
# A Prolog that puts each job in the class of its partition. It needs PrologFlags=RunInJob, to run in the job's cgroup.
PATH=/usr/local/bin:/usr/bin:/bin

case $SLURM_JOB_PARTITION in
serving) class=serving ;;
interactive | debug) class=interactive ;;
*) class=training ;;
esac

# The job's own cgroup is named by its id or its SLUID, and holds one for each step.
job=$(sed -n 's|^0::\(.*\)/step_[^/]*\(/.*\)\{0,1\}$|\1|p' /proc/self/cgroup)
gpuwfq assign "$class" --cgroup "${job:-system.slice/slurmstepd.scope/job_$SLURM_JOB_ID}" >/dev/null ||
    logger -t gpuwfq "job $SLURM_JOB_ID was not put in class $class"
# A Prolog that fails drains the node.
exit 0
