package launch

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"fabricprobe/probe/internal/facts/envnames"
	"fabricprobe/probe/internal/facts/jobenv"
)

// show gives NAME=value for each variable without its prefix, with ? for an unknown value and ! for a doubt.
func show(job jobenv.Job) string {
	var all []string
	for _, name := range slices.Sorted(maps.Keys(job.Vars)) {
		value := job.Vars[name]
		if value.Unknown {
			value.Value = "?"
		}
		if value.Reach != jobenv.EveryRank {
			value.Value += "!"
		}
		all = append(all, strings.TrimPrefix(name, "NCCL_")+"="+value.Value)
	}
	for _, mistake := range job.Mistakes {
		all = append(all, "mistake:"+mistake.Name)
	}
	return strings.Join(all, " ")
}

func TestFormsOfOneLaunch(t *testing.T) {
	const want = "IB_HCA==mlx5_0:1,mlx5_1:1 IB_TC=106"
	const hca, class = "NCCL_IB_HCA==mlx5_0:1,mlx5_1:1", "NCCL_IB_TC=106"
	const lines = "mpirun -np 16 \\\n  -x " + hca + " \\\n  -x " + class + " \\\n  ./app -b 8\n"
	for name, text := range map[string]string{
		"Open MPI": "/opt/ompi/bin/mpirun --allow-run-as-root -H a:8,b:8 --hostfile /etc/h " +
			"-mca btl ^openib -x PATH -x " + hca + " --x " + class + " ./app -x 3",
		"joined":              "mpirun -x" + hca + " -x=" + class + " ./app",
		"env list":            `mpirun --mca mca_base_env_list "` + hca + ";" + class + `;PATH" ./app`,
		"jobenv.Hydra":        "mpiexec -n 2 -genv NCCL_IB_HCA =mlx5_0:1,mlx5_1:1 -env NCCL_IB_TC 106 ./app",
		"jobenv.Hydra with =": "mpiexec.hydra -genv " + hca + " --env=" + class + " ./app",
		"srun":                `srun -N2 -x n3 --export="ALL,` + class + `,'` + hca + `'" ./app`,
		"leading":             hca + " " + class + " torchrun --nnodes 2 train.py",
		"leading, no wrapper": hca + " " + class + " python train.py",
		"env":                 "sudo env -u NCCL_DEBUG " + hca + " srun env " + class + " ./app",
		"exports":             "export " + hca + "; declare -x " + class + " && srun ./app | tee log 2>&1",
		"exports only":        "export " + hca + " '" + class + "'\npython train.py",
		"bare list":           hca + "\n" + class + "\nPATH=/bin\n",
		"csh":                 "setenv NCCL_IB_HCA =mlx5_0:1,mlx5_1:1\nsetenv NCCL_IB_TC 106\nsrun ./app",
		"docker":              "export NCCL_DEBUG=INFO; docker run --gpus all -e " + hca + " --env=" + class + " image ./app",
		"apptainer":           "srun apptainer exec --env " + class + "," + hca + " image.sif ./app",
		"bash -c":             "export " + class + "; srun bash -lc 'export " + hca + "; exec python train.py'",
		"ssh":                 `export NCCL_DEBUG=INFO; ssh -p 22 n2 "cd run && ` + hca + " " + class + ` torchrun train.py"`,
		"ssh, unquoted":       "pdsh -w n1 " + hca + " " + class + " ./app",
		"eval":                `CMD="` + hca + " " + class + ` srun ./app"; eval "$CMD"`,
		"ssh as the agent":    "export " + hca + "; mpiexec -launcher ssh -genv " + class + " ./app",
		"wrap":                "sbatch --export=" + class + " --wrap '" + hca + " srun ./app'",
		"variables": "H=mlx5_0:1; H+=,mlx5_1:1; D=26\nOPTS=\"-x NCCL_IB_TC=$((D*4+2))\"; " +
			"A=(-x \"NCCL_IB_HCA==${H}\")\nmpirun $OPTS \"${A[@]}\" $PROGRAM",
		"default": "export " + hca + " NCCL_IB_TC=${NCCL_IB_TC:-106}\nsrun ./app",
		"batch script": "#!/bin/bash\n#SBATCH -N 2\n#SBATCH --export=ALL," + class + "\nmodule load nccl\n" +
			"# export NCCL_DEBUG=INFO\nexport " + hca + " NCCL_ALGO=x NCCL_HOME=/opt\nunset NCCL_ALGO\n" +
			"echo NCCL_PROTO=LL\nmpirun -x PATH ./app\n",
		"continued":        lines,
		"CRLF":             strings.ReplaceAll(lines, "\n", "\r\n"),
		"spaces after \\":  strings.ReplaceAll(lines, "\\\n", "\\  \n"),
		"breaks lost":      strings.ReplaceAll(lines, "\\\n", "\\"),
		"backslashes lost": strings.ReplaceAll(lines, "\\\n", "\n"),
		"prompt":           "(base) alice@n1:~/run$ " + strings.ReplaceAll(lines, "\n  ", "\n> "),
		"bracketed prompt": "[root@n1 ~]# " + lines,
		"root's prompt":    "# " + lines,
		"fenced":           "\ufeff```bash\n$ " + lines + "```\n",
		"in backticks":     "`mpirun -x " + hca + " -x " + class + " ./app`",
		"typeset":          "mpirun\u00a0–x “" + hca + "” –x ‘" + class + "’ —bind-to none ./app",
		"placeholders":     "mpirun -H <host1>,<host2> -x " + hca + " -x " + class + " <your program>",
	} {
		if job, err := Parse(text, nil, nil); err != nil || show(job) != want {
			t.Errorf("%s: got %q, %v", name, show(job), err)
		}
	}
}

func TestWhatReachesTheRanks(t *testing.T) {
	inherited := map[string]string{"NCCL_DEBUG": "WARN"}
	for text, want := range map[string]string{
		"srun ./app":                                                         "DEBUG=WARN",
		"srun --export=NONE ./app":                                           "",
		"srun --export NCCL_IB_SL=1 ./app":                                   "IB_SL=1",
		"srun --export=NCCL_DEBUG,PATH ./app":                                "DEBUG=WARN",
		"srun --export=NCCL_IB_HCA=mlx5_0,mlx5_1 ./app":                      "IB_HCA=mlx5_0 mistake:NCCL_IB_HCA",
		`srun --export="NCCL_IB_HCA='a,b'" ./app`:                            "IB_HCA='a,b'",
		"srun --export=ALL,NCCL_DEBUG=INFO ./app":                            "DEBUG=WARN mistake:NCCL_DEBUG",
		"sbatch --export=ALL,NCCL_DEBUG=INFO job":                            "DEBUG=INFO",
		"mpirun -x NCCL_DEBUG -x NCCL_IB_SL ./app":                           "DEBUG=WARN IB_SL=?",
		"mpirun -x NCCL_DEBUG=INFO -x NCCL_DEBUG=TRACE ./app":                "DEBUG=TRACE",
		"mpirun -x PATH ./app":                                               "DEBUG=WARN!",
		"mpirun -np 2 ./app -x NCCL_IB_SL=1":                                 "DEBUG=WARN mistake:NCCL_IB_SL",
		"mpirun -np 1 ./a : -np 1 -x NCCL_DEBUG=INFO ./b":                    "DEBUG=INFO",
		"mpiexec -genvnone -genv NCCL_IB_SL 1 ./app":                         "IB_SL=1",
		"mpiexec -genvlist PATH ./app":                                       "",
		"env -i NCCL_IB_SL=1 ./app":                                          "IB_SL=1",
		"NCCL_IB_SL=1\nsrun ./app":                                           "DEBUG=WARN IB_SL=1!",
		"set -a; NCCL_IB_SL=1; nccl_debug_mode=1; srun ./app":                "DEBUG=WARN IB_SL=1",
		"NCCL_IB_SL=1 ./prepare; srun ./app":                                 "DEBUG=WARN",
		"srun hostname; export NCCL_IB_SL=1; srun ./app; unset NCCL_IB_SL":   "DEBUG=WARN IB_SL=1",
		"if [ -e x ]; then export NCCL_IB_SL=1; fi; srun ./app":              "DEBUG=WARN IB_SL=?",
		"[ -e x ] && export NCCL_IB_SL=1\nsrun ./app":                        "DEBUG=WARN IB_SL=?",
		"if true; then export NCCL_IB_SL=1; srun ./app; fi":                  "DEBUG=WARN IB_SL=1",
		"Q=1; for Q in 2 4; do NCCL_IB_SL=$Q srun ./app; done":               "DEBUG=WARN IB_SL=?",
		"NCCL_IB_SL=$((RANK%2)) NCCL_IB_TC=${X##*$} NCCL_NET=`a` srun ./app": "DEBUG=WARN IB_SL=? IB_TC=? NET=?",
	} {
		if job, err := Parse(text, inherited, nil); err != nil || show(job) != want {
			t.Errorf("%s: got %q, %v, want %q", text, show(job), err, want)
		}
	}
}

func TestNothingIsRunOrReadFromOutside(t *testing.T) {
	t.Setenv("SITE_PASSWORD", "hunter2")
	dir := t.TempDir()
	mark := filepath.Join(dir, "ran")
	job, err := Parse("touch "+mark+"; NCCL_NET=$(touch "+mark+") NCCL_ALGO=$SITE_PASSWORD "+
		"mpirun <(touch "+mark+") env NCCL_PROTO=/* >"+mark, nil, nil)
	if left, _ := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Fatalf("%v, and the folder holds %v", err, left)
	}
	if show(job) != "ALGO=? NET=? PROTO=/*" || job.Vars["NCCL_ALGO"].Value != "$SITE_PASSWORD" {
		t.Errorf("got %+v", job.Vars)
	}
}

func TestRefusals(t *testing.T) {
	for want, text := range map[string]string{
		"empty":            " \n",
		"UTF-16":           "\xff\xfem",
		"128 KiB":          strings.Repeat("a", maxBytes+1),
		"line 1, column 8": `mpirun "-x`,
		"too much":         "A=xxxxxxxx\n" + strings.Repeat("A=$A$A\n", 40),
		"much text":        "srun " + strings.Repeat("{1..999}", 4),
	} {
		if _, err := Parse(text, nil, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("A=(-x NCCL_DEBUG=${B:-1}); mpirun -mca a b \"${A[@]}\" ./app : -genv UCX_TLS rc")
	f.Add("#SBATCH --export=ALL,NCCL_NET='a,b'\nif a; then export NCCL_ALGO=$((1+2)); fi\nsrun bash -c 'env -u X docker run -e UCX_TLS=a'")
	f.Add("mpirun -x NCCL_$NAME")
	f.Fuzz(func(t *testing.T, text string) {
		job, _ := Parse(text, map[string]string{"NCCL_DEBUG": "WARN"}, nil)
		for name, value := range job.Vars {
			if !envnames.IsSetting(name) || strings.Contains(name+value.Value, unknownMark) {
				t.Errorf("kept %q=%q", name, value.Value)
			}
		}
	})
}
