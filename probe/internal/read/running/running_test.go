package running_test

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts/watched"
	"fabricprobe/probe/internal/read/running"
)

// machine makes a /proc from lines of "PID PARENT NAME", and then variables and open files.
func machine(lines ...string) fstest.MapFS {
	link := func(target string) *fstest.MapFile {
		return &fstest.MapFile{Data: []byte(target), Mode: fs.ModeSymlink}
	}
	files := fstest.MapFS{"proc/self/exe": link("/bin/fabricprobe")}
	for _, line := range lines {
		words := strings.Fields(line)
		dir, environ := "proc/"+words[0]+"/", ""
		for i, word := range words[3:] {
			if strings.Contains(word, "=") {
				environ += word + "\x00"
			} else {
				files[fmt.Sprint(dir, "fd/", i)] = link(word)
			}
		}
		files[dir+"stat"] = &fstest.MapFile{Data: fmt.Appendf(nil, "%s (%s) S %s 0 0 0 0 0", words[0], words[2], words[1])}
		files[dir+"environ"], files[dir+"exe"] = &fstest.MapFile{Data: []byte(environ)}, link("/bin/"+words[2])
	}
	return files
}

const (
	gpu, nic = " /dev/nvidia-uvm", " /dev/infiniband/uverbs0"
	slurm    = " SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2"
	torch    = slurm + " WORLD_SIZE=4 TORCHELASTIC_RUN_ID=a RANK="
	hydra    = " PMI_SIZE=2 MPI_LOCALNRANKS=2 PMI_RANK="
)

func TestJobsAndTheirRanks(t *testing.T) {
	underTorchrun := []string{
		"2 1 bash SLURM_JOB_ID=7", "3 2 srun SLURM_JOB_ID=7", "10 1 torchrun" + slurm,
		"11 10 python" + torch + "0" + gpu, "12 10 bash" + torch + "1", "13 12 python" + torch + "1", "14 11 pt_data_worker" + torch + "0" + gpu,
		"20 1 fabricprobe" + strings.Replace(slurm, "ID=0", "ID=1", 1) + nic, "21 1 nv-hostengine" + gpu, "30 1 jupyter" + gpu,
	}
	twoOfMPICH := []string{
		"10 1 hydra_pmi_proxy", "11 10 a" + hydra + "0", "12 10 a" + hydra + "1", "20 1 hydra_pmi_proxy", "21 20 a" + hydra + "0", "22 20 a" + hydra + "1",
	}
	for name, c := range map[string]struct {
		processes []string
		pid       int
		want      string
	}{
		"all that hold a device":        {underTorchrun, 0, "[11:0 13:1] [30:-1]"},
		"a rank's":                      {underTorchrun, 13, "[11:0 13:1]"},
		"a worker's":                    {underTorchrun, 14, "[11:0 13:1]"},
		"a launcher's":                  {underTorchrun, 10, "[11:0 13:1]"},
		"a batch script's":              {underTorchrun, 2, "[11:0 13:1]"},
		"any other process":             {underTorchrun, 21, "[21:-1]"},
		"two with no name":              {twoOfMPICH, 0, "[11:0 12:1] [21:0 22:1]"},
		"workers that a program starts": {[]string{"5 1 python" + torch + "0", "6 5 python" + torch + "0" + gpu, "7 5 python" + torch + "0" + gpu}, 0, "[6:-1 7:-1]"},
		"two from one shell":            {[]string{"5 1 bash", "6 5 ib_write_bw" + nic, "7 5 ib_write_bw" + nic}, 0, "[6:-1] [7:-1]"},
		"none":                          {[]string{"5 1 bash SLURM_JOB_ID=7"}, 0, ""},
	} {
		jobs, _, err := running.Find(machine(c.processes...), c.pid)
		got := strings.Join(lists.Map(jobs, func(job *running.Job) string {
			return fmt.Sprint(lists.Map(job.Ranks, func(r watched.Rank) string { return fmt.Sprint(r.PID, ":", r.Rank) }))
		}), " ")
		if keys := lists.GroupBy(jobs, func(job *running.Job) string { return job.Key }); err != nil || got != c.want || len(keys) != len(jobs) {
			t.Errorf("%s: got %s under %d keys, want %s: %v", name, got, len(keys), c.want, err)
		}
	}
}
