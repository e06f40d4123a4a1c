package bindjob

const mpich = "mpiexec.mpich -n 2 -bind-to user:$A,$B "

// Cases returns the cases that need only two CPUs, and change nothing on the machine.
func Cases() []Case { return append(healthyCases(), faultyCases()...) }

func healthyCases() []Case {
	bound := []string{"0 $A $A", "1 $B $B"}
	return []Case{
		{Name: "healthy MPICH", Script: "audit --expect $A,$B -- " + mpich + "work-mpich", Ranks: bound},
		{
			Name: "healthy Open MPI", Ranks: []string{"0 * *", "1 * *"}, Says: []string{`"set_by": "mpirun.openmpi"`},
			Script: `if [ "$(lscpu -p=core | grep -v '^#' | sort -u | wc -l)" = 1 ]; ` +
				`then to="hwthread --use-hwthread-cpus"; else to=core; fi
				audit -- mpirun.openmpi -n 2 --bind-to $to work-openmpi`,
		},
		{Name: "OpenMP places in a rank", Script: "OMP_PROC_BIND=true audit -- " + mpich + "work-omp spin", Ranks: bound},
		{
			Name: "OpenMP places in a process", Ranks: []string{"process * *"},
			Script: "OMP_PROC_BIND=true audit -- taskset -c $A,$B work-omp spin",
		},
		{Name: "unbound job", Script: "audit -- mpiexec.mpich -n 2 work-mpich", Findings: []string{"info unbound rank 0, rank 1"}},
		{
			Name: "unbound ranks of a bound launcher", Script: "audit -- taskset -c $B mpiexec.mpich -n 2 true",
			Findings: []string{"info unbound rank 0, rank 1"},
		},
		{Name: "unbound workers", Script: "audit -- work workers=4"},
		{
			Name: "idle helper thread", Script: "audit -- " + mpich + "work eager=stays",
			Findings: []string{"info overridden rank 0, rank 1"}, Ranks: bound,
		},
		{
			Name: "wrapper script binds", Ranks: bound, Says: []string{`"name": "work"`},
			Script: `audit -- mpiexec.mpich -n 2 bash -c 'cpus=($A $B); export RANK=$PMI_RANK; taskset -c ${cpus[RANK]} work; true'`,
		},
		{Name: "inside a batch script", Script: "SLURM_PROCID=0 audit -- " + mpich + "true", Ranks: bound},
		{
			Name: "torchrun's variables", Ranks: []string{"8 $A $A", "9 $B $B"},
			Script: `RANK=8 audit -- bash -c 'RANK=8 LOCAL_RANK=0 taskset -c $A true & RANK=9 LOCAL_RANK=1 taskset -c $B true; wait'`,
		},
	}
}

func faultyCases() []Case {
	return []Case{
		{
			Name: "lost binding", Script: "audit -- " + mpich + "work-mpich eager-in-rank=1",
			Findings: []string{"fail overridden rank 1"}, Ranks: []string{"0 $A $A", "1 $B *"},
			Says: []string{"s: libeager.so set the main thread from $B to ", "had already ended"},
		},
		{
			Name: "lost own binding", Script: "audit -- work pin=$B eager",
			Findings: []string{"fail overridden process"}, Ranks: []string{"process $B *"},
		},
		{
			Name: "no call", Script: "audit -- mpiexec.mpich -n 2 -bind-to user:$A,$ABSENT true",
			Findings: []string{"warn unbound rank 1"},
		},
		{
			Name: "no call at all", Script: "audit --expect $A,$B -- mpiexec.mpich -n 2 true",
			Findings: []string{"fail unexpected rank 0, rank 1"}, Says: []string{"No call bound it"},
		},
		{
			Name: "failed call", Script: "audit -- mpiexec.mpich -n 1 -bind-to user:$A work pin=$ABSENT",
			Findings: []string{"fail call-failed rank 0"}, Says: []string{"EINVAL", "not on this node"},
		},
		{
			Name: "narrowed", Script: "audit -- work pin=$A+$ABSENT",
			Findings: []string{"warn narrowed process"}, Says: []string{"and got only $A"},
		},
		{
			Name: "GOMP_CPU_AFFINITY", Script: "GOMP_CPU_AFFINITY=$A audit -- " + mpich + "work-omp",
			Findings: []string{"fail overridden rank 1", "warn overlap rank 0, rank 1"}, Ranks: []string{"0 $A $A", "1 $B $A"},
			Says: []string{"libgomp.so", "unset GOMP_CPU_AFFINITY"},
		},
		{
			Name: "numactl widens", Script: "audit -- mpiexec.mpich -n 1 -bind-to user:$A numactl --all --physcpubind=$A,$B true",
			Findings: []string{"fail overridden rank 0"}, Says: []string{"numactl undid"},
		},
		{
			Name: "two ranks on one CPU", Script: "audit -- mpiexec.mpich -n 2 -bind-to user:$A,$A true",
			Findings: []string{"warn overlap rank 0, rank 1"},
		},
		{
			Name: "only the main thread", Script: "audit -- work threads=2 pin=$A",
			Findings: []string{"warn unbound process"}, Says: []string{"Only the main thread"},
		},
		{
			Name: "piled workers", Script: "audit -- work pin=$A workers=3",
			Findings: []string{"warn oversubscribed process"}, Says: []string{"3 busy threads"},
		},
		{
			Name: "piled threads", Script: "OMP_NUM_THREADS=3 audit -- mpiexec.mpich -n 1 -bind-to user:$B work-omp spin",
			Findings: []string{"warn oversubscribed rank 0"}, Says: []string{"-bind-to core:3"},
		},
		{
			Name: "taskset from outside",
			Script: `audit -- taskset -c $A work await=go >out & audit=$!
				await out waiting; read -r _ pid <out; taskset -pc $B $pid >/dev/null; touch go
				wait $audit; status=$?; cat out; exit $status`,
			Findings: []string{"fail overridden process", "warn outside-change process"}, Says: []string{"taskset in process"},
		},
		{
			Name: "launcher without ranks", Script: "cp /bin/true srun; audit -- ./srun",
			Incomplete: true, Says: []string{"srun fabricprobe bind --sudo"},
		},
	}
}
